"""The loss of routes over time, (63)."""

from typing import TYPE_CHECKING, Literal

import torch
from torch import Generator, Tensor

from rnsde_lightning.objectives.base import Objective, Progress
from rnsde_lightning.objectives.transport import match
from rnsde_lightning.registry import register
from rnsde_lightning.replay import replayed
from rnsde_lightning.routes import Examples, Legs
from rnsde_lightning.routes.scores import energy_score, mean_geodesic_error
from rnsde_lightning.settings import NonNegative, validated

if TYPE_CHECKING:
    from rnsde_lightning.models import RouteRNSDE

# The fewest that the energy score needs. More legs teach more than more paths do.
_PATHS = 2
# Errors grow with the lead about as this power, between diffusion and a wrong velocity.
_GROWTH = 0.7
# The transport cost is slow, so it is taken at one step in this many, and counts as many times.
_MATCH_INTERVAL = 4
_MOTION_WEIGHT = 0.3
# Until this share of the budget, paths take long steps, which are cheap and find most of the fit.
_COARSE_UNTIL = 0.7


@register
@validated("objective")
class RouteScore(Objective):
    """A score of each hidden fix, plus the transport cost between all paths and all true fixes.

    Args:
        score: The proper `energy` score E d(X, y) − ½ E d(X, X'), or the paper's `mge` (61),
            which rewards paths for lying too close together.
        kantorovich_weight: That of the transport cost beside the score.
    """

    subject = "tracks"

    def __init__(
        self, score: Literal["energy", "mge"] = "energy", kantorovich_weight: NonNegative = 0.01
    ) -> None:
        super().__init__()
        self.score, self.kantorovich_weight = score, kantorovich_weight
        self.follows_validation = score == "energy"

    def forward(
        self, model: "RouteRNSDE", batch: Examples, progress: Progress, generator: Generator
    ) -> dict[str, Tensor]:
        is_coarse = _is_current(model) and progress.share < _COARSE_UNTIL
        is_matched = bool(self.kantorovich_weight) and progress.step % _MATCH_INTERVAL == 0
        return replayed(self._terms, model, batch, is_coarse, is_matched, generator)

    def _terms(
        self,
        model: "RouteRNSDE",
        batch: Examples,
        is_coarse: bool,
        is_matched: bool,
        generator: Generator,
    ) -> dict[str, Tensor]:
        legs, paths, truth = model.training_paths(batch, _PATHS, generator, is_coarse)
        # In these units, short gaps count as much as long forecasts.
        unit = model.sde.pace * (legs.leads + 0.1) ** _GROWTH
        if self.score == "energy":
            score = (energy_score(model.manifold, paths, truth, 1) / unit).mean()
        else:
            errors = mean_geodesic_error(model.manifold, paths, truth)
            score = (errors.mean(1) / unit.square().mean(1)).mean()
        terms = {"loss": score, self.score: score}
        if self.score == "energy" and _is_current(model):
            terms["motion"] = _motion_score(model, legs, paths, truth, batch.rows[: legs.count])
            terms["loss"] = score + _MOTION_WEIGHT * terms["motion"]
        if not is_matched:
            return terms
        # One of the asked times, at random, stands for the integral.
        time = torch.randint(truth.shape[1], (1,), generator=generator, device=generator.device)
        rows = slice(None, None, -(-len(truth) // model.sinkhorn.batch_size))
        first, true = (each[rows].index_select(1, time)[:, 0] for each in (paths[:, :, 0], truth))
        cost = match(model.manifold, model.sinkhorn, first, true, model.scales.spread**2).value
        # Where tracks are short beside their region, Sinkhorn's own error would swamp the score.
        error = model.sinkhorn.tolerance * model.sinkhorn.epsilon * model.scales.spread**2
        cost = cost / (unit.square().mean() + error)
        loss = terms["loss"] + _MATCH_INTERVAL * self.kantorovich_weight * cost
        return terms | {"loss": loss, "kantorovich": cost}


def _is_current(model: "RouteRNSDE") -> bool:
    """False for a model of an earlier release, which trains on as it began."""
    return "bridge_modes" in model.layout


def _motion_score(
    model: "RouteRNSDE", legs: Legs, paths: Tensor, truth: Tensor, rows: Tensor
) -> Tensor:
    """The energy scores of the speeds between successive fixes, and of the changes of velocity."""
    points = torch.cat([paths, truth[:, :, None]], 2)
    distances = model.sde.pace * legs.asked.diff().clamp_min(1)[..., None, None]
    velocities = model.manifold.logmap(points[:, :-1], points[:, 1:]) / distances
    follows = rows.to(points.device).diff() == 1
    total, speeds = points.new_zeros(()), velocities.norm(dim=-1)
    for values, counts in (
        (speeds, follows),
        (velocities.diff(dim=1).norm(dim=-1), follows[:, 1:] & follows[:, :-1]),
    ):
        first, second, true = values.unbind(2)
        scores = (first - true).abs() + (second - true).abs() - (first - second).abs()
        total = total + (scores * counts).sum() / (2 * counts.sum().clamp_min(1))
    return total
