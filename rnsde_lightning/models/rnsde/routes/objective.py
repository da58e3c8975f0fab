"""The loss over time, (63)."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models.rnsde.kantorovich import match
from rnsde_lightning.models.rnsde.routes.settings import RouteSettings
from rnsde_lightning.models.rnsde.settings import SinkhornSettings
from rnsde_lightning.routes.scores import energy_score, mean_geodesic_error

# Errors grow with the lead about as this power, between diffusion and a wrong velocity.
_GROWTH = 0.7
# The transport cost is dear, so it is taken at one step in this many, and counts as many times.
_MATCH_INTERVAL = 4


@dataclass(frozen=True)
class RouteObjective:
    """A score of each hidden fix, plus the transport cost between all paths and all true fixes."""

    manifold: Manifold
    options: RouteSettings
    sinkhorn: SinkhornSettings
    #: The typical distance between fixes, and the spread of all of them.
    pace: float
    spread: float

    def __call__(
        self, bundle: Tensor, truth: Tensor, leads: Tensor, step: int, generator: Generator
    ) -> dict[str, Tensor]:
        """`bundle` [n, m, paths, point_dim] against `truth` [n, m, point_dim] at `leads` [n, m]."""
        # In these units, short gaps count as much as long forecasts.
        unit = self.pace * (leads + 0.1) ** _GROWTH
        if self.options.score == "energy":
            score = (energy_score(self.manifold, bundle, truth, 1) / unit).mean()
        else:
            errors = mean_geodesic_error(self.manifold, bundle, truth)
            score = (errors.mean(1) / unit.square().mean(1)).mean()
        terms = {"loss": score, self.options.score: score}
        if step % _MATCH_INTERVAL == 0:
            terms["kantorovich"] = self._cost(bundle, truth, generator) / unit.square().mean()
            weight = _MATCH_INTERVAL * self.options.kantorovich_weight
            terms["loss"] = score + weight * terms["kantorovich"]
        return terms

    def _cost(self, bundle: Tensor, truth: Tensor, generator: Generator) -> Tensor:
        """One of the asked times, at random, stands for the integral."""
        time = int(torch.randint(truth.shape[1], (), generator=generator, device=generator.device))
        rows = slice(None, None, -(-len(truth) // self.sinkhorn.batch_size))
        clouds = bundle[rows, time, 0], truth[rows, time]
        return match(self.manifold, self.sinkhorn, *clouds, self.spread**2).value
