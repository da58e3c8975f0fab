"""Where tracks can go, as a raster that a checkpoint holds, and the reflection at its edge."""

import base64
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from rnsde_lightning.tensors import beside, constant

#: Whether places, as arrays of latitudes and longitudes, are outside. The number is the size of
#: the detail that matters, in radians.
IsOutside = Callable[[np.ndarray, np.ndarray, float], np.ndarray]

_MOST_CELLS, _CELLS_PER_PACE, _BLOCK = 16_000_000, 16, 4
# The Mercator ordinate of 85°.
_NORTHMOST = 3.13
# A path that is this many cells outside is somewhere that the raster does not know, as on a river.
_UNKNOWN_DEPTH, _MOST_CLEARANCE = 4, 127
_RAY_SAMPLES, _CHORD_SAMPLES, _BERTHING_PACE = 16, 32, 0.5
#: A step that meets the edge may bend at so many places, by these angles in radians.
PIECES = 4
_TURNS = (0.0, 0.25, -0.25, 0.6, -0.6, 1.1, -1.1)


@dataclass(frozen=True)
class Domain:
    """A part of the sphere, on a Mercator grid so that angles are true. All beyond the grid is in.

    Args:
        west, south: The grid's corner, in radians of longitude and of the Mercator ordinate.
        cell: The side of a cell, in the same units.
        rows, columns: The size of the grid.
        bits: Which cells are outside the domain, compressed.
    """

    west: float
    south: float
    cell: float
    rows: int
    columns: int
    bits: str

    @classmethod
    def around(cls, steps: Tensor, pace: float, reach: float, is_outside: IsOutside) -> Self:
        """The cells that are wholly inside, and those that tracks went through.

        Args:
            steps: The two ends [n, 2, 3] of each step of the training tracks.
            pace: The typical length of a step, in radians.
            reach: How far beyond the tracks the grid extends.
        """
        lon, north = _mercator(steps[:, 0].double()).numpy().T
        # The grid's seam lies opposite the tracks, and a few wild fixes do not stretch it.
        middle = np.angle(np.exp(1j * lon).mean())
        places = [(lon - middle + math.pi) % math.tau - math.pi, north]
        stretch = float(np.cosh(np.median(north)))
        low, high = np.quantile(places, [0.0002, 0.9998], 1) + reach * stretch * np.c_[[-1, 1]]
        low, high = np.clip([low, high], [-math.pi, -_NORTHMOST], [math.pi, _NORTHMOST])
        cell = max(math.sqrt((high - low).prod() / _MOST_CELLS), stretch * pace / _CELLS_PER_PACE)
        columns, rows = np.maximum(np.ceil((high - low) / cell), 1).astype(int).tolist()
        corner = float(low[0] + middle), float(low[1]), cell, rows, columns
        grid = cls(*corner, "")

        def outside_at(column: np.ndarray, row: np.ndarray) -> np.ndarray:
            lat = np.degrees(np.arctan(np.sinh(grid.south + cell * row)))
            return is_outside(lat, np.degrees(grid.west + cell * column), cell / stretch)

        corners = _sampled(outside_at, rows + 1, columns + 1)
        counts = np.add(corners[:-1], corners[1:], dtype=np.int8)
        counts = np.pad(counts[:, :-1] + counts[:, 1:], [(1, 1), (0, 1)])
        is_fast = (steps[:, 0] - steps[:, 1]).norm(dim=-1) > _BERTHING_PACE * pace
        counts[grid._visited(counts, grid.place(steps.double()), is_fast, outside_at)] = 0
        packed = np.packbits(counts[1:-1, :-1] > 0).tobytes()
        return cls(*corner, base64.b64encode(zlib.compress(packed)).decode())

    def _visited(
        self, corners: np.ndarray, ends: Tensor, is_fast: Tensor, outside_at: Callable
    ) -> np.ndarray:
        """The cells that steps [n, 2, 2] show to be inside, given how many `corners` are outside.

        A step that only cuts across a headland shows nothing of it. Nor is a berth opened, where
        paths would gather ashore. A track may still start or end a gap at one.
        """

        def cells(places: Tensor) -> np.ndarray:
            return self._index(*places.unbind(-1)).numpy()

        is_inland = torch.from_numpy(corners.take(cells(ends)) == 4)
        spans = self.between(ends[:, 0], ends[:, 1])
        # A long step to one fix inland is more likely an error of position than a river.
        reach = torch.where(is_inland.all(1), _CHORD_SAMPLES, 2 * _UNKNOWN_DEPTH)
        is_river = is_inland.any(1) & (spans.norm(dim=-1) < reach)
        visited = np.zeros(corners.shape, bool)
        visited.flat[cells(ends[is_inland])] = True
        for rows in torch.arange(len(ends)).split(2**16):
            chords = _along(ends[rows, 0], spans[rows], _CHORD_SAMPLES).mT
            step, sample = corners.take(cells(chords)).nonzero()
            places, step = chords[step, sample], rows[step]
            is_afloat = torch.from_numpy(~outside_at(*places.numpy().T))
            visited.flat[cells(places[is_river[step] | is_afloat])] = True
            # A river is wider than one track, and a path needs room to follow it.
            middles = places[(is_river & is_fast & is_inland.all(1))[step]]
            for side in ((1, 0), (-1, 0), (0, 1), (0, -1)):
                visited.flat[cells(middles + torch.tensor(side))] = True
        # A passage leads far from open water, or tracks go through it at speed.
        is_passage = ndimage.minimum_filter(corners, 2 * _UNKNOWN_DEPTH - 1) > 0
        is_passage.flat[cells(ends[is_inland & is_fast[:, None]])] = True
        shores = ndimage.label(visited & (corners > 1), np.ones((3, 3)))[0]
        is_open = np.bincount(shores[is_passage], minlength=shores.max() + 1) > 0
        is_open[0] = True
        return visited & is_open[shores]

    @cached_property
    def depths(self) -> Tensor:
        """[rows + 2, columns + 1]: cells to the domain from outside, and minus those to its edge.

        The border stands for all that is beyond the grid.
        """
        packed = np.frombuffer(zlib.decompress(base64.b64decode(self.bits)), np.uint8)
        outside = np.unpackbits(packed, count=self.rows * self.columns).astype(bool)
        outside = np.pad(outside.reshape(self.rows, -1), [(1, 1), (0, 1)])
        depth, clearance = (
            ndimage.distance_transform_cdt(part).view(np.uint32) for part in (outside, ~outside)
        )
        signed = np.minimum(depth, _UNKNOWN_DEPTH).astype(np.int8)
        signed -= np.minimum(clearance, _MOST_CLEARANCE).astype(np.int8)
        return torch.from_numpy(signed)

    def place(self, x: Tensor) -> Tensor:
        """Points [..., 3], of any length, as a column and a row [..., 2] with their fractions."""
        lon, north = _mercator(x).unbind(-1)
        return torch.stack([(lon - self.west) % math.tau, north - self.south], -1) / self.cell

    def point(self, places: Tensor) -> Tensor:
        """The inverse of `place`."""
        lon, north = (self.cell * places + places.new_tensor([self.west, self.south])).unbind(-1)
        return torch.stack([lon.cos(), lon.sin(), north.sinh()], -1) / north.cosh()[..., None]

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """From one place to another, the short way round."""
        half = math.pi / self.cell
        return (second - first + half) % (2 * half) - half

    def depth(self, places: Tensor, axis: int = -1) -> Tensor:
        """`depths` at places whose column and row lie along `axis`."""
        index = self._index(*places.unbind(axis))
        return beside(self.depths, places).flatten().index_select(0, index.flatten()).view_as(index)

    def _index(self, column: Tensor, row: Tensor) -> Tensor:
        if self.columns * self.cell >= math.tau:
            column = column - (column * (self.cell / math.tau)).floor() * (math.tau / self.cell)
        # Column −1 is the border at the end of the row before.
        column, row = (column + 1).int().clamp_(0, self.columns + 1), (row + 1).int()
        index = column.add_(row.clamp_(0, self.rows + 1), alpha=self.columns + 1)
        return index.sub_(1).clamp_min_(0)

    def free_share(
        self, start: Tensor, span: Tensor, allowed: Tensor, samples: int = _RAY_SAMPLES
    ) -> Tensor:
        """How far along `span` [..., 2] from `start` a ray gets, from 0 to 1.

        A ray may go as deep as `allowed` [...]. From deeper than that it may only come out.
        """
        depths = self.depth(_along(start, span, samples), -2).maximum(allowed[..., None])
        is_blocked = depths[..., 1:] > depths[..., :-1]
        found, first = is_blocked.max(-1)
        return torch.where(found, first / samples, 1.0)

    def reflected(self, x: Tensor, move: Tensor, allowed: Tensor) -> Tensor:
        """Steps [n, 3] from x, each as `PIECES` straight pieces [n, PIECES, 3] that stay inside.

        A piece that would leave is turned and cut, to get furthest ahead, and the next goes on in
        its direction. So a path slides along the edge, and follows the bends of a channel.

        Args:
            allowed: [n] depths, above 0 for a path that must arrive at a fix outside.
        """
        with torch.no_grad():
            start, end = self.place(torch.stack([x, x + move]))
            span = self.between(start, end)
            turns = constant((1 / PIECES, 0), x).repeat(len(x), PIECES, 1)
            rows = torch.arange(len(x), device=x.device)
            # Selecting the steps that meet the edge saves work, but would stall a GPU.
            if x.is_cpu:
                rows = rows[span.abs().amax(-1) + 1 > -self.depth(start)]
                rows = rows[self.free_share(start[rows], span[rows], allowed[rows]) < 1]
            if len(rows):
                turns[rows] = self._turns(start[rows], span[rows], allowed[rows])
        left = torch.linalg.cross(x, move)[:, None]
        return torch.addcmul(turns[..., :1] * move[:, None], turns[..., 1:], left)

    def _turns(self, start: Tensor, span: Tensor, allowed: Tensor) -> Tensor:
        """[n, PIECES, 2]: each piece as multiples of its step, and of that step turned left."""
        axes = torch.stack([span, span.flip(-1) * constant((-1, 1), span)], 1)
        angles, heading, pieces = constant(_TURNS, start), 0 * start[:, :1], []
        for _ in range(PIECES):
            tried = heading + angles
            turns = torch.stack([tried.cos(), tried.sin()], -1) / PIECES
            spans, samples = turns @ axes, _RAY_SAMPLES // PIECES
            shares = self.free_share(start[:, None], spans, allowed[:, None], samples)
            best = (shares * angles.cos()).argmax(1, keepdim=True)
            heading, share = tried.gather(1, best), shares.gather(1, best)
            pieces.append(share * turns.take_along_dim(best[..., None], 1)[:, 0])
            start = start + share * spans.take_along_dim(best[..., None], 1)[:, 0]
        return torch.stack(pieces, 1)


def _sampled(function: Callable, rows: int, columns: int) -> np.ndarray:
    """Truth values on a grid. Only the blocks beside a change are asked at every place."""
    row, column = np.ogrid[:rows:_BLOCK, :columns:_BLOCK]
    coarse = function(column, row)
    is_mixed = ndimage.maximum_filter(coarse, 3) != ndimage.minimum_filter(coarse, 3)
    values, is_mixed = (
        part.repeat(_BLOCK, 0).repeat(_BLOCK, 1)[:rows, :columns] for part in (coarse, is_mixed)
    )
    values[is_mixed] = function(*is_mixed.nonzero()[::-1])
    return values


def _mercator(x: Tensor) -> Tensor:
    first, second, up = x.unbind(-1)
    north = (up / first.hypot(second)).asinh().clamp(-2 * _NORTHMOST, 2 * _NORTHMOST)
    return torch.stack([second.atan2(first), north], -1)


def _along(start: Tensor, span: Tensor, samples: int) -> Tensor:
    """[..., 2, samples + 1] places on each ray."""
    shares = torch.linspace(0, 1, samples + 1, dtype=span.dtype, device=span.device)
    return start[..., None] + shares * span[..., None]
