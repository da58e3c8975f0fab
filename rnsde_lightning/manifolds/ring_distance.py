"""Geodesic distance on the ring torus, tabulated from Clairaut's relation.

A geodesic keeps c = ρ² du/ds constant, so its length is c Δu + ∫ r √(1 − c²/ρ²) |dv|. A shortest
one is monotone in v, or turns once where ρ = c, on the side nearer the axis.

The table is over the mean m of the two tube angles, half their difference δ, and Δu. It ignores
the period of v, and the look-up tries both ways round the tube. The only other kinks of the
distance are then at m = 0 and Δu = π, on the table's faces, where interpolation cannot blunt them.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from rnsde_lightning.manifolds.atlas import wrap
from rnsde_lightning.tensors import beside

_TURNS_PER_CELL = 6
_SLICES_PER_CELL = 24


class RingDistance:
    """Squared distance: ρ₀ρ₁Δu² + r²Δv², which is exact when short, times a tabulated ratio."""

    def __init__(self, R: float, r: float) -> None:
        self.R, self.r = R, r
        # A narrow hole bends geodesics within a few cells of the inner equator.
        self.cells = min(96, max(40, math.ceil(20 * math.sqrt(r / (R - r)))))
        with torch.inference_mode(False):
            ratios = self._tabulate().float()
            # torch vectorises 2-D look-ups only, so the planes of m are laid end to end, with
            # each one's successor in a second channel.
            self.planes = torch.stack([ratios[:-1], ratios[1:]]).flatten(1, 2)

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        (u0, v0), (u1, v1) = wrap(x).unbind(-1), wrap(y).unbind(-1)
        # In units of π. Going the other way round the tube turns m and δ into 1 − m and 1 − δ.
        around = wrap(u0 - u1).abs() / math.pi
        middle, half = (v0 / math.tau + v1 / math.tau).abs(), (v0 - v1).abs() / math.tau
        middle, half = torch.stack([middle, 1 - middle]), torch.stack([half, 1 - half])
        sideways = self._rho(v0) * self._rho(v1) * around.square()
        flat = torch.addcmul(sideways, half, half, value=4 * self.r**2)
        direct, other = self._ratio(middle, half, around) * flat
        return torch.where(direct <= other, direct, other) * math.pi**2

    def _ratio(self, middle: Tensor, half: Tensor, around: Tensor) -> Tensor:
        position = middle * self.cells
        plane = position.detach().floor().clamp_max_(self.cells - 1)
        row = torch.add(half * self.cells, plane, alpha=self.cells + 1)
        where = [(2 * around - 1).expand_as(row), row * (2 / (self.planes.shape[1] - 1)) - 1]
        planes = beside(self.planes, row).to(row.dtype).expand(2, -1, -1, -1)
        found = grid_sample(
            planes, torch.stack(where, -1).view(2, 1, -1, 2), "bilinear", "border", True
        )
        below, above = (channel.view_as(row) for channel in found.unbind(1))
        return below.lerp(above, position - plane)

    def _rho(self, v: Tensor) -> Tensor:
        return self.R + self.r * v.cos()

    def _tabulate(self) -> Tensor:
        """[m, δ, Δu], each from 0 to π in `cells` cells."""
        cells = self.cells
        nodes = torch.arange(cells + 1)
        around = nodes.double() * math.pi / cells
        turns = (
            torch.arange(cells * _TURNS_PER_CELL + 1).double() * math.pi / (cells * _TURNS_PER_CELL)
        )
        turning = self._rho(turns)
        constants = torch.cat([turning, turning[-1] * torch.linspace(0, math.pi / 2, 48).sin()])
        climbs = self._climbs(constants)
        detours, sweeps = self._detours(turns)
        planes = []
        for middle in range(cells + 1):
            low, high = middle - nodes, middle + nodes
            narrowest = turning[high.clamp_max(cells) * _TURNS_PER_CELL]
            climb = (climbs[high + cells] - climbs[low + cells]).masked_fill(
                constants > narrowest[:, None], -math.inf
            )
            monotone = (climb.float()[:, None] + torch.outer(around, constants).float()).amax(-1)
            ends = low + cells, high.clamp_max(cells) + cells
            detour = (detours[ends[0]] + detours[ends[1]]).masked_fill(
                high[:, None] >= cells, math.inf
            )
            # With Δu to spare the path runs along the parallel where it turns: still a real path.
            is_short = (sweeps[ends[0]] + sweeps[ends[1]])[:, None] > around[:, None]
            lengths = detour.float()[:, None] + torch.outer(around, turning).float()
            distance = torch.minimum(monotone, lengths.masked_fill_(is_short, math.inf).amin(-1))
            v0, v1 = (end[:, None].double() * math.pi / cells for end in (low, high))
            flat = self._rho(v0) * self._rho(v1) * around.square() + (self.r * (v1 - v0)).square()
            planes.append(torch.where(flat > 0, distance.square() / flat, 1))
        return torch.stack(planes)

    def _climbs(self, constants: Tensor) -> Tensor:
        """∫ r √(1 − c²/ρ²) dv from −π to each node up to 2π: [nodes, constants]."""
        width = math.pi / (self.cells * _SLICES_PER_CELL)
        v = (torch.arange(3 * self.cells * _SLICES_PER_CELL).double() + 0.5) * width - math.pi
        slopes = (1 - (constants / self._rho(v)[:, None]).square()).clamp_min(0).sqrt()
        per_cell = slopes.unflatten(0, (-1, _SLICES_PER_CELL)).sum(1) * self.r * width
        return torch.cat([torch.zeros_like(per_cell[:1]), per_cell.cumsum(0)])

    def _detours(self, turns: Tensor) -> tuple[Tensor, Tensor]:
        """The same integral, and the change of u, from each node in [−π, π] up to each turn.

        They are infinite where the node lies beyond the turn.
        """
        points, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(32))
        start = torch.arange(-self.cells, self.cells + 1).double()[:, None] * math.pi / self.cells
        span = (turns - start).clamp_min(0).unsqueeze(-1)
        # The cosine crowds the points at both ends, which cancels the root's singularities.
        angle = (points + 1) * math.pi / 2
        rho = self._rho(turns[:, None] - span * (1 - angle.cos()) / 2)
        constant = self._rho(turns)[:, None]
        slope = (1 - (constant / rho).square()).clamp_min(1e-18).sqrt()
        dv = self.r * span * angle.sin() * weights * math.pi / 4
        is_beyond = start.abs() > turns + 1e-9
        detours, sweeps = (slope * dv).sum(-1), (constant / rho.square() / slope * dv).sum(-1)
        return detours.masked_fill(is_beyond, math.inf), sweeps.masked_fill(is_beyond, math.inf)
