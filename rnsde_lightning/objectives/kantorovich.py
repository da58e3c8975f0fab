"""Densities and snapshots, trained by the Markov-diffusive Kantorovich loss."""

from typing import TYPE_CHECKING

import torch
from torch import Generator, Tensor

from rnsde_lightning.nets import DiffusionNetwork
from rnsde_lightning.objectives.base import Objective, Progress
from rnsde_lightning.objectives.denoising import Denoising
from rnsde_lightning.objectives.mass_transport import fit_value_function
from rnsde_lightning.objectives.noising import ForwardNoising, noising_for
from rnsde_lightning.objectives.transport import (
    Gradient,
    KantorovichLoss,
    Target,
    choose,
    for_transport,
)
from rnsde_lightning.populations import Batch, Populations
from rnsde_lightning.registry import register
from rnsde_lightning.sde.few_step import LONG_STEP, QUICK_STEPS
from rnsde_lightning.settings import Positive, Share, validated
from rnsde_lightning.solvers import Step, even_steps

if TYPE_CHECKING:
    from rnsde_lightning.models import RNSDE

# Transport costs twice as much as denoising. After its first steps, every third one does as well.
_FIRST_MATCHES, _MATCHING_INTERVAL = 200, 3
# Under noise this many times its spread, the data looks like a single point.
_POINTLIKE = 10
# In a single step the noise only adds to the cost, so B must be held near β₀.
_DIFFUSION_PENALTY = 5.0
# The squared length that ε is a share of in a single step, in units of σ².
_STEP_UNIT = 50
# The share of the time that goes to the default sampler's value function.
_FINISHING_SHARE = 0.1
# Training on one point, under two opposite noises, costs about this many steps of a path.
_POINT_COST = 7


@register
@validated("objective")
class Kantorovich(Objective):
    """The transport cost between the SDE's paths and the noised data, over time: (36), (63).

    Args:
        gradient: `pathwise` (41), or the paper's `generator` form (43).
        restarts: Match single steps that start from the noised data. The process is Markov, so if
            each step is right, so is the path. Otherwise match whole paths, as the paper does.
        weight: A factor on the transport cost, beside the penalties.
    """

    subject = "points"

    def __init__(
        self, gradient: Gradient = "pathwise", restarts: bool = True, weight: Positive = 1.0
    ) -> None:
        super().__init__()
        self.gradient, self.restarts, self.weight = gradient, restarts, weight
        # Transport of whole paths cannot resolve detail much finer than √ε.
        self.follows_validation = restarts

    def prepare(
        self, model: "RNSDE", train: Populations, val: Populations, generator: Generator
    ) -> None:
        self.noising = noising_for(model, train, generator)

    def forward(
        self, model: "RNSDE", batch: Batch, progress: Progress, generator: Generator
    ) -> dict[str, Tensor]:
        (index,) = choose(model.scales.steps, 1, generator)
        return model.replayed(self._match, batch, index, generator)

    def _match(
        self, model: "RNSDE", batch: Batch, index: int, generator: Generator
    ) -> dict[str, Tensor]:
        """`index` is the solver's step that stands for the integral over time."""
        model, loss = for_transport(model, self.gradient)
        data, rows = (part[0, : model.sinkhorn.batch_size] for part in (batch.points, batch.rows))
        steps, schedule = model.prior_steps(), model.sde.schedule
        if not self.restarts and (self.gradient == "pathwise" or model.encoder):
            # Data under much noise comes from a bank, and so lacks the paths' contexts.
            earlier = [] if model.encoder else [index + 1]
            terms = _match_paths(model, loss, self.noising, data, steps, earlier, generator)
            return {"loss": self.weight * terms["kantorovich"] + terms.pop("overshoot"), **terms}
        if self.restarts:
            before, after = (schedule.sigma(time) ** 2 for time in steps[index][1:3])
            smoothing = model.smoothing.draw(rows, generator).square() - schedule.narrowest**2
            variance, context = after + smoothing.clamp_min(0), model.context_features
            end, *_, context = self.noising(data, variance, generator, context=context)
            model, loss = for_transport(model.with_features(context), self.gradient)
            steps = model.prior_steps()[index : index + 1]
            start = self.noising.step(end, data.new_full((), before - after), generator).point
            targets = [Target(1, end, _STEP_UNIT * before, True)]
        else:
            # (43) holds only over short windows, so there is a target after every step.
            data = batch.points[0]
            start, targets = model.prior.sample(len(data), generator), []
            for count, step in enumerate(steps, 1):
                sigma = schedule.sigma(step.stop)
                unit = model.sde.spread**2 + _STEP_UNIT * sigma**2
                targets.append(Target(count, self.noising.to_scale(data, sigma, generator), unit))
        terms = loss(start, steps, targets, generator)
        total = self.weight * terms["kantorovich"] + terms.pop("overshoot") * (not self.restarts)
        if isinstance(network := model.sde.diffusion_network, DiffusionNetwork):
            times = torch.linspace(0, 1, 32, device=data.device).unsqueeze(-1)
            total = total + _DIFFUSION_PENALTY * network.log_factor(times).square().mean()
        return {"loss": total, **terms}


@register
@validated("objective")
class WarmStart(Denoising):
    """Denoising, and then the Kantorovich loss on both samplers.

    Late in training, the loss joins denoising and trains the few-step sampler. Once the weights are
    final, its generator gradient (43) corrects the default sampler against all the training points.

    Args:
        share: The share of the budget before the Kantorovich loss begins. At 1 it never does.
        gradient: `pathwise` (41), or the paper's `generator` form (43).
        weight: That of the Kantorovich loss beside the denoising loss.
    """

    def __init__(
        self, share: Share = 0.6, gradient: Gradient = "pathwise", weight: Positive = 1.0
    ) -> None:
        super().__init__()
        self.share, self.gradient, self.weight = share, gradient, weight
        self.finishing_share = _FINISHING_SHARE if share < 1 else 0.0

    def prepare(
        self, model: "RNSDE", train: Populations, val: Populations, generator: Generator
    ) -> None:
        super().prepare(model, train, val, generator)
        self.points, self._points_drawn = train.points[0], 0

    def finish(self, model: "RNSDE") -> None:
        # One value function cannot serve every context, and long steps do not read it.
        if model.encoder or model.sde.schedule.log_range / model.scales.steps > LONG_STEP:
            return
        # Counted in work and not in seconds, so that a budget in steps gives the same model.
        work = self._points_drawn * _POINT_COST * self.finishing_share / (1 - self.finishing_share)
        fit_value_function(model, self.points, int(work / model.scales.steps))

    def forward(
        self, model: "RNSDE", batch: Batch, progress: Progress, generator: Generator
    ) -> dict[str, Tensor]:
        terms = super().forward(model, batch, progress, generator)
        self._points_drawn = (progress.step + 1) * self.copies * batch.points.shape[1]
        if self.share == 1 or progress.share <= 0 or progress.share < self.share:
            return terms
        steps_since = progress.step * (1 - self.share / progress.share)
        if steps_since >= _FIRST_MATCHES and progress.step % _MATCHING_INTERVAL:
            return terms
        cost = model.replayed(self._match_few_steps, batch, generator)
        return terms | cost | {"loss": terms["loss"] + cost["loss"]}

    def _match_few_steps(
        self, model: "RNSDE", batch: Batch, generator: Generator
    ) -> dict[str, Tensor]:
        model, loss = for_transport(model, self.gradient)
        count = model.scales.steps if model.scales.steps <= QUICK_STEPS + 2 else QUICK_STEPS
        # The first steps towards a small cloud only gather the paths, so they are skipped.
        skipped = int(model.sde.schedule.time_of(_POINTLIKE * model.sde.spread) * count)
        steps = even_steps(model.sampler, 0.0, 1.0, count)[min(skipped, count - 1) :]
        data = batch.points[0, : model.sinkhorn.batch_size]
        # The transport gradient is noisy, so it is kept from the denoised drift.
        frozen = [
            p.requires_grad_(False) for p in model.sde.drift_network.parameters() if p.requires_grad
        ]
        terms = _match_paths(model, loss, self.noising, data, steps, [], generator)
        for parameter in frozen:
            parameter.requires_grad_(True)
        del terms["overshoot"]
        return terms | {"loss": self.weight * terms["kantorovich"]}


def _match_paths(
    model: "RNSDE",
    loss: KantorovichLoss,
    noising: ForwardNoising,
    data: Tensor,
    steps: list[Step],
    earlier: list[int],
    generator: Generator,
) -> dict[str, Tensor]:
    """Paths against the noised data, at their end and after `earlier` counts of steps."""
    schedule, targets = model.sde.schedule, []
    for index in sorted({*earlier, len(steps)}):
        sigma = schedule.sigma(steps[index - 1].stop)
        unit = model.sde.spread**2 + min(sigma, schedule.widest / 2) ** 2
        targets.append(Target(index, noising.to_scale(data, sigma, generator), unit))
    if steps[0].start == 0:
        start = model.prior.sample(len(data), generator)
    else:
        start = noising.to_scale(data, schedule.sigma(steps[0].start), generator)
    return loss(start, steps, targets, generator)
