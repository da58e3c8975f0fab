"""Learned features on hashed grids of several resolutions (Müller et al., 2022)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag

from rnsde_lightning.tensors import seeded, subsample

CHANNELS = 4
# The coarsest cells, as a share of the data's spread. The layers learn anything coarser.
_COARSEST = 0.25
# In units of the narrowest noise.
_FINEST_CELL = 2.3
_MOST_LEVELS = 12
# Noise reaches this many nodes for each cell that holds data. Fewer rows would collide.
_ROWS_PER_CELL = 12
_MOST_ROWS = 2**17
# Multipliers of a linear hash. They spread the cells of any smooth surface evenly over the rows.
_HASH = (1, 7919, 104_729)
# A row is met once in many steps, so it must move further each time than a layer's weight does.
_GAIN = 30.0
# At a noise scale of this many cells, a grid has faded to a ten-thousandth.
_FADED = 2.6


def grid_sizes(embedded: Tensor, spread: float, narrowest: float) -> dict[str, list] | None:
    """The `cells` and `rows` of a grid for each octave of fine detail in the data, if any."""
    coarsest, finest = _COARSEST * spread, _FINEST_CELL * narrowest
    if (octaves := math.log2(coarsest / finest)) <= 1:
        return None
    levels = min(_MOST_LEVELS, round(octaves) + 1)
    cells = torch.logspace(math.log10(coarsest), math.log10(finest), levels).tolist()
    points = subsample(embedded, _MOST_ROWS // 4, seeded(0)).double()
    mixer = torch.randn(points.shape[-1], generator=seeded(0), dtype=points.dtype).to(points)
    held = (len(((points / cell).floor() @ mixer).unique()) for cell in cells)
    rows = [min(_MOST_ROWS, 2 ** math.ceil(math.log2(_ROWS_PER_CELL * count))) for count in held]
    return {"cells": cells, "rows": rows}


class GridFeatures(nn.Module):
    """Trilinear interpolation in grids of the given cell sizes, hashed to `rows`, powers of 2.

    Each grid lies in its own random three-dimensional projection of the embedding. As with the
    Fourier features, a grid fades out when the noise scale σ exceeds its cells.
    """

    projections: Tensor
    cells: Tensor
    masks: Tensor
    starts: Tensor
    multipliers: Tensor
    corners: Tensor

    def __init__(self, embedding_dim: int, cells: list[float], rows: list[int]) -> None:
        super().__init__()
        sizes, counts, multipliers = torch.tensor(cells), torch.tensor(rows), torch.tensor(_HASH)
        rotations = torch.linalg.qr(torch.randn(len(cells), max(3, embedding_dim), 3)).Q
        projections = rotations[:, :embedding_dim] / sizes[:, None, None]
        self.register_buffer("projections", projections.permute(1, 2, 0).contiguous())
        derived = {
            "cells": sizes,
            "masks": (counts - 1).int(),
            "starts": (counts.cumsum(0) - counts).int(),
            # 32 bits overflow, but not in the low ones that the masks keep.
            "multipliers": multipliers.int().view(3, 1, 1),
            "corners": (torch.cartesian_prod(*[torch.arange(2)] * 3) @ multipliers)
            .int()
            .view(8, 1, 1),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)
        self.table = nn.Parameter(torch.zeros(sum(rows), CHANNELS))

    def forward(self, embedded: Tensor, sigma: Tensor) -> Tensor:
        """[n, embedding_dim] and σ [1 or n, 1] to [n, levels × CHANNELS]."""
        count, levels = len(embedded), len(self.cells)
        faded = sigma / self.cells
        # Most pairs of point and grid have faded. Finding them would stall a GPU.
        on_cpu = embedded.device.type == "cpu"
        if on_cpu and len(sigma) > 1:
            pairs = (faded < _FADED).flatten().nonzero()[:, 0]
            position = (embedded @ self.projections.transpose(0, 1)).flatten(1)
            position = position.gather(1, pairs.expand(3, -1))[:, None]
            found = self._look_up(position, faded.take(pairs)[None], (pairs % levels)[None])
            return (
                found.new_zeros(faded.numel(), CHANNELS)
                .index_copy_(0, pairs, found)
                .view(count, -1)
            )
        seen = int((faded < _FADED).sum()) if on_cpu else levels
        if seen == 0:
            return embedded.new_zeros(count, levels * CHANNELS)
        position = (self.projections[..., :seen].flatten(1).T @ embedded.T).view(3, seen, count)
        level = torch.arange(seen, device=embedded.device)[:, None]
        found = self._look_up(position, faded.T[:seen], level).view(seen, count, CHANNELS)
        return torch.cat([*found, found.new_zeros(count, (levels - seen) * CHANNELS)], -1)

    def _look_up(self, position: Tensor, faded: Tensor, level: Tensor) -> Tensor:
        """Positions [3, k, n] in cells to [k × n, CHANNELS]. The others broadcast to [k, n]."""
        cell = position.detach().floor()
        hashed = (cell.int() * self.multipliers).sum(0, dtype=torch.int32) + self.corners
        rows = hashed.bitwise_and_(self.masks.take(level)).add_(self.starts.take(level))
        weights = _GAIN * (-2 * faded.square()).clamp_min(-24).exp2()[None]
        for share in position - cell:
            weights = (weights[:, None] * torch.stack([1 - share, share])).flatten(0, 1)
        return _Interpolation.apply(self.table, rows.view(8, -1), weights.view(8, -1))


def _interpolate(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums [n, CHANNELS] of the table's `rows` [8, n]."""
    # With a third dimension, torch transposes twice as fast.
    rows, weights = (part[None].mT.contiguous()[0] for part in (rows, weights))
    return embedding_bag(rows, table, mode="sum", per_sample_weights=weights)


class _Interpolation(torch.autograd.Function):
    """torch's own gradient sorts the rows, which takes longer than the whole network."""

    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(table, rows, weights)
        return _interpolate(table.detach(), rows, weights)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        table, rows, weights = context.saved_tensors
        by_table = by_weights = None
        if context.needs_input_grad[0]:
            by_table = torch.zeros_like(table)
            indices = rows.flatten().long()
            for column, channel in zip(by_table.T, slope.T.contiguous(), strict=True):
                column.index_add_(0, indices, (weights * channel).flatten())
        if context.needs_input_grad[2]:
            by_weights = (embedding(rows, table) * slope).sum(-1)
        return by_table, None, by_weights
