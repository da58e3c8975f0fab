"""Targets on tori."""

import math
from typing import Any

import torch
from scipy.special import i0
from torch import Generator, Tensor

from datamodules.synthetic.base import Synthetic, shares
from rnsde_lightning.errors import require_count, require_positive
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.tensors import resample


class HelixCoils(Synthetic):
    """Evenly spaced strands v = windings · u on the ring torus, scattered by `sigma`."""

    home = ("RingTorus", 2, "+manifold=torus")

    def __init__(
        self,
        manifold: Manifold,
        strands: int = 2,
        windings: int = 5,
        sigma: float = 0.03,
        **options: Any,
    ) -> None:
        super().__init__(manifold, **options)
        require_count(**{"data.strands": strands})
        require_count(0, **{"data.windings": windings})
        require_positive(**{"data.sigma": sigma})
        self.strands, self.windings, self.sigma = strands, windings, sigma

    def draw(self, count: int, generator: Generator) -> Tensor:
        u = math.tau * shares(count, generator)
        offset = (
            resample(torch.arange(self.strands).double(), count, generator)
            * math.tau
            / self.strands
        )
        coils = self.manifold.from_coordinates(torch.stack([u, self.windings * u + offset], -1))
        return self.scatter(coils, self.sigma, generator)


class FlatTorusTarget(Synthetic):
    home = ("FlatTorus", 2, "+manifold=flat_torus manifold.dim=2")


class VonMisesMixture(FlatTorusTarget):
    """The mean over centres (a, b) of densities ∝ exp(cos(u − a) + cos(v − b))."""

    def __init__(self, manifold: Manifold, centres: list[list[float]], **options: Any) -> None:
        super().__init__(manifold, **options)
        self.centres = manifold.from_coordinates(centres).double()

    def draw(self, count: int, generator: Generator) -> Tensor:
        return self.manifold.require_kernel().sample(
            resample(self.centres, count, generator), 1.0, generator
        )

    def true_log_prob(self, x: Tensor) -> Tensor:
        terms = (x.unsqueeze(-2) - self.centres.to(x)).cos().sum(-1)
        return terms.logsumexp(-1) - math.log(len(self.centres) * (math.tau * i0(1)) ** 2)


class Correlated(FlatTorusTarget):
    """Density ∝ exp(cos(u + v − 1.94))."""

    _PHASE = 1.94

    def draw(self, count: int, generator: Generator) -> Tensor:
        total = self.manifold.require_kernel().sample(
            torch.full((count, 2), self._PHASE).double(), 1.0, generator
        )[:, 0]
        u = math.tau * shares(count, generator)
        return self.manifold.from_coordinates(torch.stack([u, total - u], -1))

    def true_log_prob(self, x: Tensor) -> Tensor:
        return (x.sum(-1) - self._PHASE).cos() - math.log(math.tau**2 * i0(1))
