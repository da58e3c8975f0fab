"""The likelihood of observed transitions."""

import math
from typing import TYPE_CHECKING, Any

from torch import Generator, Tensor

from rnsde_lightning.dynamics.pairs import Pairs, Transitions
from rnsde_lightning.dynamics.rare import RareTransitions
from rnsde_lightning.objectives.base import Objective, Progress
from rnsde_lightning.registry import register
from rnsde_lightning.replay import replayed
from rnsde_lightning.settings import Components, validated

if TYPE_CHECKING:
    from rnsde_lightning.models.rnsde.dynamics import DynamicsRNSDE

# Before these shares of the budget, the substeps are halved and halved again. Coarse steps are
# cheap, and find most of the fit.
_COARSE_UNTIL = 0.5, 0.3


@register
@validated("objective")
class TransitionLikelihood(Objective):
    """−log p(end | start) of pairs of fixes, as the bound that a few guided bridges give.

    Args:
        bridges: The paths between the ends of each pair. An odd number is rounded up.
    """

    subject = "transitions"
    follows_validation = True

    def __init__(self, bridges: Components = 2) -> None:
        super().__init__()
        self.bridges = bridges

    def prepare(self, model: Any, train: Transitions, val: Any, generator: Generator) -> None:
        self._rare = RareTransitions(train)

    def forward(
        self, model: "DynamicsRNSDE", batch: Pairs, progress: Progress, generator: Generator
    ) -> dict[str, Tensor]:
        halvings = sum(progress.share < share for share in _COARSE_UNTIL)
        substeps = math.ceil(model.substeps / 2**halvings)
        batch, weights = self._rare.mix(batch, generator)
        return replayed(self._nll, model, batch, weights, substeps, generator)

    def _nll(
        self,
        model: "DynamicsRNSDE",
        batch: Pairs,
        weights: Tensor,
        substeps: int,
        generator: Generator,
    ) -> dict[str, Tensor]:
        logs = model.log_bound(batch, self.bridges, generator, substeps)
        nll = -(logs * (weights / weights.sum()).to(logs)).sum()
        return {"loss": nll, "nll": nll.detach()}
