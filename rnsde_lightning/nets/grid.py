"""Learned features on hashed grids of several resolutions (Müller et al., 2022)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

CHANNELS = 4
# The coarsest cells, as a share of the data's spread. The layers learn anything coarser.
_COARSEST = 0.03
_MOST_LEVELS = 8
# Multipliers of a linear hash. They spread the cells of any smooth surface evenly over the rows.
_HASH = (1, 7919, 104_729)
# A row is met once in many steps, so it must move further each time than a layer's weight does.
_GAIN = 30.0


def grid_sizes(points: int, spread: float, finest: float) -> list[int] | None:
    """Levels and rows for so many points: a level for each octave of fine detail, if any."""
    octaves = math.log2(_COARSEST * spread / finest)
    if octaves <= 1:
        return None
    return [min(_MOST_LEVELS, round(octaves) + 1), 2 ** min(15, math.ceil(math.log2(2 * points)))]


class GridFeatures(nn.Module):
    """Trilinear interpolation in `levels` grids, each hashed to `rows` rows, a power of 2.

    Each grid lies in its own random three-dimensional projection of the embedding. As with the
    Fourier features, a grid fades out when the noise scale σ exceeds its cells.
    """

    projections: Tensor
    cells: Tensor
    multipliers: Tensor
    corners: Tensor

    def __init__(
        self, embedding_dim: int, levels: int, rows: int, spread: float, finest: float
    ) -> None:
        super().__init__()
        self.rows = rows
        cells = torch.logspace(math.log10(_COARSEST * spread), math.log10(finest), levels)
        rotations = torch.linalg.qr(torch.randn(levels, max(3, embedding_dim), 3)).Q
        projections = rotations[:, :embedding_dim] / cells[:, None, None]
        self.register_buffer("projections", projections.permute(1, 2, 0).contiguous())
        self.register_buffer("cells", cells, persistent=False)
        self.register_buffer("multipliers", torch.tensor(_HASH)[:, None], persistent=False)
        corners = torch.cartesian_prod(*[torch.arange(2)] * 3) @ self.multipliers
        self.register_buffer("corners", corners[:, 0], persistent=False)
        self.table = nn.Parameter(torch.zeros(levels * rows, CHANNELS))

    def forward(self, embedded: Tensor, blur: Tensor) -> Tensor:
        """[n, embedding_dim] and σ [1 or n, 1] to [n, levels × CHANNELS]."""
        levels = len(self.cells)
        position = torch.tensordot(embedded, self.projections, 1)
        cell = position.detach().floor()
        hashed = (cell.long() * self.multipliers).sum(1)
        starts = torch.arange(levels, device=embedded.device)[:, None] * self.rows
        rows = ((hashed.unsqueeze(-1) + self.corners) & (self.rows - 1)) + starts
        weights = [_GAIN * (-2 * (blur / self.cells).square()).clamp_min(-24).exp2()]
        for share in (position - cell).unbind(1):
            weights = [
                part
                for weight in weights
                for upper in [weight * share]
                for part in (weight - upper, upper)
            ]
        bags = torch.stack(weights, -1).flatten(0, 1)
        found = embedding_bag(rows.flatten(0, 1), self.table, mode="sum", per_sample_weights=bags)
        return found.view(len(embedded), -1)
