"""The kernel between two large clouds, without the entries that carry no mass."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rnsde_lightning.cores import share_out
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.transport.algebra import Vector
from rnsde_lightning.transport.gibbs import Gibbs, exponentiate, large_empty
from rnsde_lightning.transport.groups import Groups, group_count

_PATCH_ROWS = 128
# Entries of the largest tile, on a CPU and on a GPU.
_TILE, _GPU_TILE = 2**21, 2**26
# Tiles' kernels are kept up to this many bytes in all. The others are computed at every product.
_KEPT_BYTES = 3 * 10**8
_PROBES = 64
# Few of the entries left out come near their bound, so they hold at least this many times less.
_HEADROOM = 50.0


@dataclass
class _Tile:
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
        super().__init__(x.device, 1)
        self._cost, self._loss = manifold.cost, loss
        # A column that no tile holds must not seem to get its mass.
        self.reach = min(self.reach, -math.log(loss) - 1)
        self._x, self._y, self._b = x.detach(), y.detach(), b.detach()
        self._embedded = manifold.embed(self._x)
        self._most_entries = _TILE if x.device.type == "cpu" else _GPU_TILE
        rows = max(_PATCH_ROWS, self._most_entries // len(y))
        self._patches = Groups.of(self._embedded, math.ceil(len(x) / rows)).members()
        self._tiles: list[_Tile] = []

    def is_exact_for(self, log_v: Tensor) -> bool:
        """Scalings raise the bound on the mass left out by the mean of v times that of 1/v."""
        v = log_v[0].exp()
        return bool((v @ self._b.clamp_min(1 / len(v))) * (self._b @ v.reciprocal()) < _HEADROOM)

    def absorb(self, g: Tensor, epsilon: float) -> None:
        self._g, self._epsilon, self._tiles = g[0], epsilon, []
        self.f = g.new_empty(1, len(self._x))

    def row_sums(self, v: Vector) -> Vector:
        weights, rows = torch.as_tensor(v).view(-1), torch.empty_like(self.f)
        for tile, sums in self._map(lambda tile, kernel: kernel @ _at(weights, tile.columns)):
            rows[0, tile.rows] = sums
        return self.algebra.vector(rows)

    def sweep(self, a: Vector, v: Vector) -> tuple[Vector, Vector]:
        rows, columns = self.sweep_by(None, a, v)
        return rows, self.algebra.vector(columns)

    def sweep_by(self, groups: Groups | None, a: Vector, v: Vector) -> tuple[Vector, Tensor]:
        a, v = torch.as_tensor(a).view(-1), torch.as_tensor(v).view(-1)
        rows = torch.empty_like(self.f)
        parts = large_empty((len(groups) if groups else 1, len(v)), v).zero_()

        def products(tile: _Tile, kernel: Tensor) -> tuple[Tensor, list[int], Tensor]:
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
        # A column that no tile holds got less than this. A higher guess cannot overshoot.
        parts[0] += (self._loss - parts.sum(0)).clamp_min_(0)
        return self.algebra.vector(rows), parts

    def groups(self) -> Groups | None:
        count = group_count(len(self._x), len(self._y))
        return Groups.of(self._embedded, count) if count else None

    def differentiable(self, x: Tensor, y: Tensor, f: Tensor, g: Tensor) -> Tensor:
        """f [n], the soft minimum of g [m], with its gradient (41). It frees the kernels."""
        for tile in self._tiles:
            tile.kernel = None
        return _SoftMinimum.apply(x, y, f, partial(self._gradients, g))

    def _map(self, work: Callable[[_Tile, Tensor], Any]) -> Iterator[tuple[_Tile, Any]]:
        """Applies `work` to each tile and its kernel. The first call after `absorb` finds them."""
        device = self._x.device
        if self._tiles:
            done = share_out(lambda tile: work(tile, self._kernel(tile)), self._tiles, device)
            yield from zip(self._tiles, done, strict=True)
            return
        self._room = _KEPT_BYTES
        for found in share_out(partial(self._find_tiles, work), self._patches, device):
            self._tiles += [tile for tile, _ in found]
            yield from found

    def _kernel(self, tile: _Tile) -> Tensor:
        return (
            self._exponentiate(tile.rows, tile.columns)[0] if tile.kernel is None else tile.kernel
        )

    def _exponentiate(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        cost = self._cost(_at(self._x, rows), _at(self._y, columns))
        return exponentiate(cost, _at(self._g, columns), self._epsilon, cost)

    def _find_tiles(
        self, work: Callable[[_Tile, Tensor], Any], patch: Tensor
    ) -> list[tuple[_Tile, Any]]:
        """Keeps the columns that get more than `loss` / m of some row's mass."""
        candidates, found = self._candidates(patch), []
        b = _at(self._b, candidates)
        # A column of little weight needs its potential too, so it counts as an average one.
        least = self._loss / (len(self._y) * b).clamp_min(1)
        for rows in patch.split(self._rows_at_once(candidates)):
            kernel, self.f[0, rows] = self._exponentiate(rows, candidates)
            kept = ((kernel @ b).reciprocal() @ kernel > least).nonzero()[:, 0]
            tile = _Tile(rows, candidates)
            if len(kept) < 0.8 * len(candidates):
                tile.columns, kernel = (
                    candidates[kept],
                    kernel.gather(1, kept.expand(len(rows), -1)),
                )
            if self._room > kernel.nbytes:
                self._room -= kernel.nbytes
                tile.kernel = kernel
            found.append((tile, work(tile, kernel)))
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

    def _rows_at_once(self, columns: Tensor) -> int:
        return max(1, self._most_entries // len(columns))

    def _gradients(self, g: Tensor, slope: Tensor, wanted: tuple[bool, ...]) -> list[Tensor | None]:
        weighted = g + self._epsilon * self._b.log()
        clouds = self._x, self._y

        def parts(tile: _Tile) -> tuple[Tensor, ...]:
            x, y = _at(self._x, tile.rows), _at(self._y, tile.columns)
            leaves = [z.requires_grad_() for z, wants in zip((x, y), wanted, strict=True) if wants]
            with torch.enable_grad():
                cost = self._cost(x, y)
            plan = exponentiate(cost, _at(weighted, tile.columns), self._epsilon)[0]
            plan *= (_at(slope, tile.rows) / plan.sum(-1))[:, None]
            return torch.autograd.grad(cost, leaves, plan)

        totals = [
            torch.zeros_like(z) if wants else None for z, wants in zip(clouds, wanted, strict=True)
        ]
        for tile, found in zip(self._tiles, share_out(parts, self._tiles, g.device), strict=True):
            sides = [
                (t, i)
                for t, i in zip(totals, (tile.rows, tile.columns), strict=True)
                if t is not None
            ]
            for (total, indices), part in zip(sides, found, strict=True):
                total.index_put_((indices,), part, accumulate=True)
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
        return *context.gradients(slope, context.needs_input_grad[:2]), None, None


def _at(values: Tensor, indices: Tensor) -> Tensor:
    return values.index_select(0, indices)


def _spaced(rows: Tensor, count: int) -> Tensor:
    return rows[:: max(1, len(rows) // count)]
