"""A target for surfaces that needs no geodesics."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor

from datamodules.synthetic.base import Synthetic, shares
from rnsde_lightning.errors import InputError, require_count, require_positive
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.tensors import seeded, squared_distances

_POOL = 250_000
_POOLS_FOR_MASS = 8


class Blobs(Synthetic):
    """An equal mixture of Gaussians in the distance through space, each normalised by area.

    Args:
        sigma: As a share of the diagonal of the surface's bounding box.
    """

    def __init__(
        self, manifold: Manifold, modes: int = 4, sigma: float = 0.05, **options: Any
    ) -> None:
        super().__init__(manifold, **options)
        require_count(**{"data.modes": modes})
        require_positive(**{"data.sigma": sigma})
        if manifold.dim != 2 or sigma < 0.005:
            raise InputError("data=blobs needs a surface and data.sigma ≥ 0.005. Use data=modes.")
        low, high = manifold.embed(self._pool(seeded(1))).aminmax(dim=0)
        self.sigma = sigma * float((high - low).norm())
        self.centres = manifold.embed(manifold.uniform(modes, seeded(0), torch.float64))

    def _pool(self, generator: Generator) -> Tensor:
        return self.manifold.uniform(_POOL, generator, torch.float64)

    def _log_bumps(self, x: Tensor) -> Tensor:
        squares = squared_distances(self.manifold.embed(x), self.centres.to(x.device))
        return squares / (-2 * self.sigma**2)

    @cached_property
    def _log_masses(self) -> Tensor:
        pools = (self._pool(seeded(2, index)) for index in range(_POOLS_FOR_MASS))
        means = torch.stack([self._log_bumps(pool).exp().mean(0) for pool in pools])
        return (means.mean(0) * self.manifold.volume).log()

    def true_log_prob(self, x: Tensor) -> Tensor:
        parts = self._log_bumps(x) - self._log_masses.to(x)
        return parts.logsumexp(-1) - math.log(len(self.centres))

    def draw(self, count: int, generator: Generator) -> Tensor:
        ceiling, kept = (-self._log_masses).exp().mean(), list[Tensor]()
        while sum(map(len, kept)) < count:
            x = self._pool(generator)
            kept.append(x[shares(_POOL, generator) * ceiling < self.true_log_prob(x).exp()])
        return torch.cat(kept)[:count]
