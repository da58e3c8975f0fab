"""Learned features on hashed grids of several resolutions (Müller et al., 2022)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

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
            "masks": counts - 1,
            "starts": counts.cumsum(0) - counts,
            "multipliers": multipliers[:, None],
            "corners": torch.cartesian_prod(*[torch.arange(2)] * 3) @ multipliers[:, None],
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)
        self.table = nn.Parameter(torch.zeros(sum(rows), CHANNELS))

    def forward(self, embedded: Tensor, blur: Tensor) -> Tensor:
        """[n, embedding_dim] and σ [1 or n, 1] to [n, levels × CHANNELS]."""
        count, levels = len(embedded), len(self.cells)
        faded = (blur / self.cells).expand(count, -1).flatten()
        # Two thirds of the pairs of point and grid have faded. Finding them would stall a GPU.
        on_cpu = embedded.device.type == "cpu"
        pairs = (
            (faded < _FADED).nonzero()[:, 0] if on_cpu else torch.arange(len(faded)).to(self.masks)
        )
        level = pairs % levels
        position = (embedded @ self.projections.transpose(0, 1)).flatten(1).index_select(1, pairs)
        cell = position.detach().floor()
        hashed = (cell.long() * self.multipliers).sum(0) + self.corners
        rows = (hashed & self.masks.take(level)) + self.starts.take(level)
        weights = _GAIN * (-2 * faded.take(pairs).square()).clamp_min(-24).exp2()[None]
        for share in position - cell:
            upper = weights * share
            weights = torch.stack([weights - upper, upper], 1).flatten(0, 1)
        found = (_Interpolation.apply if on_cpu else _interpolate)(self.table, rows, weights)
        return found.new_zeros(len(faded), CHANNELS).index_copy(0, pairs, found).view(count, -1)


def _interpolate(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums [n, CHANNELS] of the table's `rows` [8, n]."""
    bags = weights.T.contiguous()
    return embedding_bag(rows.T.contiguous(), table, mode="sum", per_sample_weights=bags)


class _Interpolation(torch.autograd.Function):
    """On a CPU, torch's own gradient sorts the rows, which takes longer than the whole network."""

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
            for column, channel in zip(by_table.T, slope.T.contiguous(), strict=True):
                column.index_add_(0, rows.flatten(), (weights * channel).flatten())
        if context.needs_input_grad[2]:
            by_weights = (table[rows] * slope).sum(-1)
        return by_table, None, by_weights
