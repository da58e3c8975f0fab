"""Flows along the gradients of potentials."""

from abc import abstractmethod
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor, nn

from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models.base import Progress
from rnsde_lightning.models.baselines.flow import Flow
from rnsde_lightning.models.baselines.maps import invert, linearise, log_determinant
from rnsde_lightning.populations import Batch, Populations
from rnsde_lightning.replay import replayed


class PotentialFlow(Flow):
    """`blocks` maps x ↦ exp_x(∇φ), where each φ has `components` terms around learned centres.

    The map is explicit one way only, and is inverted numerically for the other.

    Args:
        objective: By `likelihood` it maps the data to the uniform law. By `reverse_kl` it maps the
            uniform law to the data's known density, and the data's points only validate.
    """

    def __init__(self, manifold: Manifold, objective: str, **sizes: int) -> None:
        super().__init__(manifold, **sizes)
        self.objective, self.starts_at_data = objective, objective == "likelihood"

    @property
    def follows_validation(self) -> bool:
        return self.starts_at_data

    @abstractmethod
    def _displacement(self, block: int, x: Tensor, centres: Tensor) -> Tensor:
        """∇φ at x [n, point_dim], in float64."""

    def prepare(self, train: Populations, val: Populations, generator: Generator) -> None:
        super().prepare(train, val, generator)
        self._law = train.log_prob
        if not (self.starts_at_data or train.has_positive_law(self.manifold)):
            raise InputError(
                "model.objective=reverse_kl needs a known density that is nowhere zero, as in "
                "data=four_modes. Use model.objective=likelihood."
            )

    def build(self, layout: dict[str, Any]) -> None:
        self.layout = layout
        shape = self.sizes["blocks"], self.sizes["components"]
        self.centres = nn.Parameter(self.domain.uniform(shape[0] * shape[1]).unflatten(0, shape))

    def loss(self, batch: Batch, progress: Progress, generator: Generator) -> dict[str, Tensor]:
        x = batch.points[0, : self.sizes["batch_size"]]
        if self.starts_at_data:
            return replayed(self._nll, x)
        assert self._law is not None
        z = self.domain.uniform(len(x), generator, torch.float64)
        x, jacobian = linearise(self.domain, self._map, z)
        return {"loss": (self._log_density(x, -log_determinant(jacobian)) - self._law(x)).mean()}

    def _nll(self, x: Tensor) -> dict[str, Tensor]:
        return {"loss": -self._log_density(x, self._log_volume_change(x)).mean()}

    def _block(self, block: int, x: Tensor) -> Tensor:
        centres = self.domain.projx(self.centres[block].double())
        return self.domain.expmap(x, self._displacement(block, x, centres))

    def _map(self, x: Tensor) -> Tensor:
        for block in range(len(self.centres)):
            x = self._block(block, x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for block in reversed(range(len(self.centres))):
            y = invert(self.domain, partial(self._block, block), y)
        return y

    def _from_uniform(self, z: Tensor) -> Tensor:
        z = self.domain.projx(z.double())
        return (self._inverse(z) if self.starts_at_data else self._map(z)).float()

    def _log_volume_change(self, x: Tensor) -> Tensor:
        x = self.domain.projx(x.double())
        start, sign = (x, 1) if self.starts_at_data else (self._inverse(x), -1)
        return sign * log_determinant(linearise(self.domain, self._map, start)[1]).float()
