"""Manifold continuous normalising flows."""

from typing import Any

import torch
from torch import Generator, Tensor, nn

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models.base import Progress
from rnsde_lightning.models.baselines.ode import ODEFlow
from rnsde_lightning.nets.field import PlainField
from rnsde_lightning.populations import Batch
from rnsde_lightning.registry import register
from rnsde_lightning.replay import replayed
from rnsde_lightning.settings import (
    BatchSize,
    Blocks,
    Depth,
    Width,
    validated,
)

# Validation takes this many steps for each one of training.
_REFINEMENT = 3
_CHECK_INTERVAL = 20
_MOST_GAIN = 0.05


@register
@validated("model")
class MCNF(ODEFlow):
    """A tanh network's flow, trained by maximum likelihood (Lou et al., 2020).

    Args:
        manifold: Where the data lies.
        width: Of the network.
        depth: Its hidden layers.
        charts: The successive exp charts at first, each with one Runge-Kutta step. One is added
            whenever the network has learned to gain likelihood from the solver's error.
        batch_size: The points of each batch that a step uses.
    """

    name = preset = "mcnf"
    default_steps = 2000
    steps_per_validation = 100

    def __init__(
        self,
        manifold: Manifold,
        width: Width = 32,
        depth: Depth = 4,
        charts: Blocks = 4,
        batch_size: BatchSize = 200,
    ) -> None:
        super().__init__(manifold, width=width, depth=depth, charts=charts, batch_size=batch_size)
        self.steps.fill_(_REFINEMENT * charts)

    def build(self, layout: dict[str, Any]) -> None:
        self.layout = layout
        self.field = PlainField(self.domain, self.sizes["width"], self.sizes["depth"], nn.Tanh)

    def velocity(self, x: Tensor, time: Tensor) -> Tensor:
        return self.field(x, time)

    def loss(self, batch: Batch, progress: Progress, generator: Generator) -> dict[str, Tensor]:
        x = batch.points[0, : self.sizes["batch_size"]]
        return replayed(self._nll, x, int(self.steps), progress.step % _CHECK_INTERVAL == 0)

    def _nll(self, x: Tensor, steps: int, is_checked: bool) -> dict[str, Tensor]:
        change = self.pull_back(x, self.grid(steps // _REFINEMENT))
        if is_checked:
            with torch.no_grad():
                gain = (change - self.pull_back(x, self.grid(steps))).mean()
            self.steps += _REFINEMENT * (gain > _MOST_GAIN)
        return {"loss": -self._log_density(x, change).mean()}
