"""The kernel between two large clouds, without the entries that carry no mass."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rnsde_lightning.cores import parallel_map
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.transport.algebra import Vector, as_batch
from rnsde_lightning.transport.gibbs import Gibbs, exponentiate, large_empty
from rnsde_lightning.transport.groups import Groups, group_count

_PATCH_ROWS = 128
# Many rows get larger patches, so that there are about this many, as far as memory allows.
_PATCHES, _MOST_TILES_OF_PATCH = 400, 16
# Entries of the largest tile, on a CPU and on a GPU.
_TILE, _GPU_TILE = 2**21, 2**26
# Bytes kept of the tiles' columns and of their kernels. The rest is found again at every product.
_KEPT_COLUMNS, _KEPT_KERNELS = 2 * 10**8, 4 * 10**8
# On a GPU the kernels may take one in this many of its free bytes.
_GPU_PARTS = 4
_PROBES = 64
_WORTH_CUTTING = 0.8
# The entries left out hold at least this many times less mass than their bound allows.
_HEADROOM = 50.0


class _Tile(NamedTuple):
    """Neighbouring points of x, and the points of y that they exchange mass with."""

    rows: Tensor
    columns: Tensor
    kernel: Tensor | None = None


class TiledGibbs(Gibbs):
    """One problem between x [n, point_dim] and y [m, point_dim], which has the weights b [m].

    Args:
        loss: The share of a row's mass that the entries left out may hold, at the absorbed g.
    """

    def __init__(self, manifold: Manifold, x: Tensor, y: Tensor, b: Tensor, loss: float) -> None:
        super().__init__(1)
        self._cost, self._loss = manifold.cost, loss
        # Bounds the scalings, so that a column in no tile cannot appear to receive its mass.
        self.reach = min(self.reach, -math.log(loss) - 1)
        self._x, self._y, self._b = x.detach(), y.detach(), b.detach()
        self._embedded = manifold.embed(self._x)
        self._most_entries = _TILE if x.device.type == "cpu" else _GPU_TILE
        tile_rows = self._most_entries // len(y)
        share = len(x) // _PATCHES
        rows = max(_PATCH_ROWS, tile_rows, min(share, _MOST_TILES_OF_PATCH * tile_rows))
        leaves = Groups.of(self._embedded, math.ceil(len(x) / rows)).members()
        # Duplicate points can make a leaf of any size, so long leaves are split.
        self._patches = [patch for leaf in leaves for patch in leaf.split(2 * rows)]

    def is_exact_for(self, log_v: Tensor) -> bool:
        """Scalings raise the bound on the mass left out by the mean of v times that of 1/v."""
        v = log_v[0].exp()
        return bool((v @ self._b.clamp_min(1 / len(v))) * (self._b @ v.reciprocal()) < _HEADROOM)

    def absorb(self, g: Tensor, epsilon: float) -> None:
        self._g, self._epsilon = g[0], epsilon
        self._kept: dict[int, list[_Tile]] = {}
        self._column_room, self._kernel_room = _KEPT_COLUMNS, _KEPT_KERNELS
        if g.is_cuda and torch.cuda.is_initialized():
            held = torch.cuda.memory_reserved(g.device) - torch.cuda.memory_allocated(g.device)
            self._kernel_room = (torch.cuda.mem_get_info(g.device)[0] + held) // _GPU_PARTS
        self.f = g.new_empty(1, len(self._x))

    def row_sums(self, v: Vector) -> Vector:
        weights, rows = as_batch(v, self.f)[0], torch.empty_like(self.f)
        for tile, sums in self._map(lambda tile: self._kernel(tile) @ _at(weights, tile.columns)):
            rows[0, tile.rows] = sums
        return self.algebra.vector(rows)

    def sweep(self, a: Vector, v: Vector) -> tuple[Vector, Vector]:
        rows, columns = self.sweep_by(None, a, v)
        return rows, self.algebra.vector(columns)

    def sweep_by(self, groups: Groups | None, a: Vector, v: Vector) -> tuple[Vector, Tensor]:
        a, v = as_batch(a, self.f)[0], as_batch(v, self.f)[0]
        rows = torch.empty_like(self.f)
        parts = large_empty((len(groups) if groups else 1, len(v)), v).zero_()

        def products(tile: _Tile) -> tuple[Tensor, list[int], Tensor]:
            kernel = self._kernel(tile)
            sums = kernel @ _at(v, tile.columns)
            u = _at(a, tile.rows) / sums
            if groups is None:
                return sums, [0], u[None] @ kernel
            labels = groups.labels[tile.rows]
            present = labels.unique()
            return sums, present.tolist(), (u * (labels == present[:, None])) @ kernel

        for tile, (sums, present, sent) in self._map(products):
            rows[0, tile.rows] = sums
            for group, part in zip(present, sent, strict=True):
                parts[group].index_add_(0, tile.columns, part)
        # A column in no tile received less than `loss`. Assuming that much keeps its step short.
        parts[0] += (self._loss - parts.sum(0)).clamp_min_(0)
        return self.algebra.vector(rows), parts

    def groups(self) -> Groups | None:
        count = group_count(len(self._x), len(self._y))
        return Groups.of(self._embedded, count) if count else None

    def differentiable(self, x: Tensor, y: Tensor, f: Tensor, g: Tensor) -> Tensor:
        """f [n], the soft minimum of g [m], with its gradient (41). It frees the kernels."""
        self._kept = {index: _bare(tiles) for index, tiles in self._kept.items()}
        self._kernel_room = 0
        return _SoftMinimum.apply(x, y, f, partial(self._gradients, g))

    def _map(self, work: Callable[[_Tile], Any]) -> Iterator[tuple[_Tile, Any]]:
        def on_patch(index: int) -> list[tuple[_Tile, Any]]:
            tiles = self._kept.get(index) or self._find_tiles(index)
            return list(zip(_bare(tiles), map(work, tiles), strict=True))

        return chain.from_iterable(
            parallel_map(on_patch, range(len(self._patches)), self._x.device)
        )

    def _kernel(self, tile: _Tile) -> Tensor:
        if tile.kernel is None:
            return self._exponentiate(tile.rows, tile.columns)[0]
        return tile.kernel

    def _exponentiate(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        cost = self._cost(_at(self._x, rows), _at(self._y, columns))
        return exponentiate(cost, _at(self._g, columns), self._epsilon, cost)

    def _find_tiles(self, index: int) -> list[_Tile]:
        """Those of a patch, with the columns that get more than `loss` / m of some row's mass."""
        patch = self._patches[index]
        columns, tiles = self._candidates(patch), []
        b = _at(self._b, columns)
        shares = torch.zeros_like(b)
        for rows in patch.split(max(1, self._most_entries // len(columns))):
            kernel, self.f[0, rows] = self._exponentiate(rows, columns)
            shares += (kernel @ b).reciprocal() @ kernel
            tiles.append((rows, kernel))
        # A column of little weight needs its potential too, so it counts as an average one.
        needed = (shares * (len(self._y) * b).clamp_min(1) > self._loss).nonzero()[:, 0]
        if len(needed) < _WORTH_CUTTING * len(columns):
            columns = columns[needed]
            tiles = [
                (rows, kernel.gather(1, needed.expand(len(rows), -1))) for rows, kernel in tiles
            ]
        found = [_Tile(rows, columns, kernel) for rows, kernel in tiles]
        if self._column_room > columns.nbytes:
            self._column_room -= columns.nbytes
            self._kernel_room -= sum(kernel.nbytes for _, kernel in tiles)
            self._kept[index] = found if self._kernel_room > 0 else _bare(found)
        return found

    def _candidates(self, patch: Tensor) -> Tensor:
        """The columns that the triangle inequality cannot rule out for these rows."""
        x, embedded = _at(self._x, patch), _at(self._embedded, patch)
        middle = (embedded - (embedded.amin(0) + embedded.amax(0)) / 2).square().sum(-1).argmin()
        centre = x[middle, None]
        # Distances to a few far points allow for a cost that is only nearly a metric.
        probes = (2 * self._cost(x, torch.cat([centre, _spaced(self._y, _PROBES)]))).sqrt()
        radius = (probes - probes[middle]).abs().max()
        distances = (2 * self._cost(centre, self._y)[0]).sqrt()
        log_b = self._epsilon * self._b.log()
        peak = (self._g + log_b - (distances + radius).square() / 2).max()
        highest = self._g + log_b.clamp_min(-self._epsilon * math.log(len(self._y)))
        highest -= (distances - radius).clamp_min(0).square() / 2
        margin = self._epsilon * math.log(len(self._y) / self._loss)
        return (highest >= peak - margin).nonzero()[:, 0].int()

    def _gradients(self, g: Tensor, slope: Tensor, sides: list[int]) -> list[Tensor]:
        """In x, y or both, which are the sides 0 and 1."""
        weighted = g + self._epsilon * self._b.log()

        def parts(tile: _Tile) -> tuple[Tensor, ...]:
            clouds = _at(self._x, tile.rows), _at(self._y, tile.columns)
            leaves = [clouds[side].requires_grad_() for side in sides]
            with torch.enable_grad():
                cost = self._cost(*clouds)
            plan = exponentiate(cost, _at(weighted, tile.columns), self._epsilon)[0]
            plan *= (_at(slope, tile.rows) / plan.sum(-1))[:, None]
            return torch.autograd.grad(cost, leaves, plan)

        totals = [torch.zeros_like(self._x), torch.zeros_like(self._y)]
        for tile, found in self._map(parts):
            for side, part in zip(sides, found, strict=True):
                totals[side].index_put_(((tile.rows, tile.columns)[side],), part, accumulate=True)
        return totals


class _SoftMinimum(torch.autograd.Function):
    """Gives known values a gradient that is computed only when it is asked for."""

    @staticmethod
    def forward(context: Any, x: Tensor, y: Tensor, f: Tensor, gradients: Callable) -> Tensor:
        context.gradients = gradients
        return f.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        sides = [side for side in (0, 1) if context.needs_input_grad[side]]
        return *context.gradients(slope, sides), None, None


def _bare(tiles: list[_Tile]) -> list[_Tile]:
    return [tile._replace(kernel=None) for tile in tiles]


def _at(values: Tensor, indices: Tensor) -> Tensor:
    return values.index_select(0, indices)


def _spaced(rows: Tensor, count: int) -> Tensor:
    return rows[:: max(1, len(rows) // count)]
