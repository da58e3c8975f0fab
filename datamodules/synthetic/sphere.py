"""Targets on the 2-sphere."""

import math

import torch
from torch import Generator, Tensor

from datamodules.synthetic.base import Synthetic, shares
from rnsde_lightning.tensors import resample

_FOUR_MODES = [(1.5, 0.7), (1.0, -1.0), (5.0, 0.6), (4.0, -0.7)]
_CONCENTRATION = 10.0
_BOARD_REACH = math.pi / 2 - 0.2


class SphereTarget(Synthetic):
    home = ("Sphere", 2, "+manifold=sphere")

    def at(self, longitude: Tensor, latitude: Tensor) -> Tensor:
        """Points from angles in radians."""
        return self.manifold.from_coordinates(torch.stack([latitude, longitude], -1).rad2deg())


class FourModes(SphereTarget):
    """Density ∝ Σ exp(10 x·m_k), from Rezende et al. (2020)."""

    @property
    def centres(self) -> Tensor:
        longitude, southing = torch.tensor(_FOUR_MODES, dtype=torch.float64).T
        return self.at(longitude, -southing)

    def draw(self, count: int, generator: Generator) -> Tensor:
        return self.manifold.require_kernel().sample(
            resample(self.centres, count, generator), _CONCENTRATION**-0.5, generator
        )

    def true_log_prob(self, x: Tensor) -> Tensor:
        total = len(_FOUR_MODES) * 4 * math.pi * math.sinh(_CONCENTRATION) / _CONCENTRATION
        return (_CONCENTRATION * x @ self.centres.to(x).T).logsumexp(-1) - math.log(total)


class WrappedNormals(SphereTarget):
    """Four wrapped normals with σ = 0.3, at ±(1, 1, 1)/√3 and ±(1, 1, −1)/√3."""

    def draw(self, count: int, generator: Generator) -> Tensor:
        corners = torch.tensor([[1, 1, 1], [1, 1, -1]], dtype=torch.float64) / math.sqrt(3)
        return self.scatter(
            resample(torch.cat([corners, -corners]), count, generator), 0.3, generator
        )


class Checkerboard(SphereTarget):
    """Alternate cells of a 4 × 4 board on longitude π ± 2a and latitude ± a, a = π/2 − 0.2."""

    def draw(self, count: int, generator: Generator) -> Tensor:
        cells = torch.cartesian_prod(torch.arange(4), torch.arange(4))
        chosen = resample(cells[cells.sum(-1) % 2 == 0], count, generator)
        across, down = ((chosen + shares(2 * count, generator).view(-1, 2)) / 2 - 1).T
        return self.at(math.pi + 2 * _BOARD_REACH * across, -_BOARD_REACH * down)

    def true_log_prob(self, x: Tensor) -> Tensor:
        latitude, longitude = self.manifold.to_coordinates(x).deg2rad().unbind(-1)
        where = torch.stack([(longitude % math.tau - math.pi) / 2, -latitude]) / _BOARD_REACH
        is_filled = (where.abs() <= 1).all(0) & ((2 * where).floor().sum(0) % 2 == 0)
        return (is_filled / (4 * _BOARD_REACH**2 * latitude.cos())).log()


class TwoMoons(SphereTarget):
    """Two interlocking half circles of radius 0.7 in longitude and latitude, scattered by 0.06."""

    def draw(self, count: int, generator: Generator) -> Tensor:
        angle = math.pi * shares(count, generator)
        side = resample(torch.tensor([-0.7, 0.7]), count, generator)
        return self.scatter(
            self.at(side * (angle.cos() - 0.5), side * (angle.sin() - 0.25)), 0.06, generator
        )


class Spiral(SphereTarget):
    """Three turns from latitude −70° to 70°, scattered by 0.05."""

    def draw(self, count: int, generator: Generator) -> Tensor:
        along = 2 * shares(count, generator) - 1
        return self.scatter(self.at(3 * math.pi * along, math.radians(70) * along), 0.05, generator)
