"""A target for any manifold."""

from typing import Any

import torch
from torch import Generator, Tensor

from datamodules.synthetic.base import Synthetic
from rnsde_lightning.errors import require_count, require_positive
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.tensors import resample, seeded


class Modes(Synthetic):
    """An equal mixture of isotropic modes. Their uniform centres are the same for every seed."""

    def __init__(
        self, manifold: Manifold, modes: int = 8, sigma: float = 0.2, **options: Any
    ) -> None:
        super().__init__(manifold, **options)
        require_count(**{"data.modes": modes})
        require_positive(**{"data.sigma": sigma})
        self.centres, self.sigma = manifold.uniform(modes, seeded(0), torch.float64), sigma

    def draw(self, count: int, generator: Generator) -> Tensor:
        return self.scatter(resample(self.centres, count, generator), self.sigma, generator)
