"""Regression on the drift that reverses Brownian motion started at the data."""

from typing import TYPE_CHECKING

import torch
from torch import Generator, Tensor

from rnsde_lightning.nets import ExternalDrift
from rnsde_lightning.objectives.base import Objective, Progress
from rnsde_lightning.objectives.far_field import FarField
from rnsde_lightning.objectives.noising import noising_for
from rnsde_lightning.populations import Batch, Populations
from rnsde_lightning.registry import register
from rnsde_lightning.sde import ReverseTimeSDE
from rnsde_lightning.sde.base import as_inputs
from rnsde_lightning.tensors import normal, resample, uniform

if TYPE_CHECKING:
    from rnsde_lightning.models import RNSDE

# One example in this many is of the far field.
_FAR_INTERVAL, _FAR_WEIGHT = 47, 0.05
_TUNING_INTERVAL, _TUNING_RATE = 8, 0.02
# Training sees log factors this far around the tuned one, so that the network knows their effect.
_TUNING_SPREAD = 0.25
_LOG_FACTOR_RANGE = (-2.5, 0.7)
# Each step updates the whole of the feature grids, so it pays to use each point several times.
_COPIES_WITH_GRIDS = 3


@register
class Denoising(Objective):
    """Denoising score matching, E σ² |s(t, X_t) − ∇ log p(X_t | X_1)|², on smoothed data.

    It needs no simulation of the model. A network needs less smoothing than a kernel estimate. So
    it is told the factor by which the smoothing was scaled, and that factor descends the loss on
    unsmoothed validation points, which bounds their negative log-likelihood.
    """

    subject, follows_validation, learns_score = "points", True, True

    def prepare(
        self, model: "RNSDE", train: Populations, val: Populations, generator: Generator
    ) -> None:
        points, schedule, self.val = train.points[0], model.sde.schedule, val.points[0]
        self.smoothing, self.val_context = model.smoothing, model.features_of(val, 0)
        self.noising = noising_for(model, train, generator)
        reach = self.smoothing.quantile(0.99)
        self.far_field = FarField.around(model.manifold, points, schedule, reach, generator)
        self.copies = _COPIES_WITH_GRIDS if model.scales.grids and len(train.times) == 1 else 1

    def forward(
        self, model: "RNSDE", batch: Batch, progress: Progress, generator: Generator
    ) -> dict[str, Tensor]:
        rate, is_due = None, progress.step % _TUNING_INTERVAL == 0 and progress.share > 0.05
        if is_due and not isinstance(model.sde.drift_network, ExternalDrift):
            rate = batch.points.new_full((), _TUNING_RATE * (1 - progress.share) ** 0.5)
        return model.replayed(self._denoise, batch, rate, generator)

    def _denoise(
        self, model: "RNSDE", batch: Batch, tuning_rate: Tensor | None, generator: Generator
    ) -> dict[str, Tensor]:
        sde, x, rows = model.sde, batch.points[0], batch.rows[0]
        if tuning_rate is not None:
            self._tune(sde, len(x) // 2, tuning_rate, generator)
        x, rows = x.repeat(self.copies, 1), rows.repeat(self.copies)
        log_factor = sde.smoothing + _TUNING_SPREAD * normal((len(x), 1), x, generator)
        scale = self.smoothing.draw(rows, generator) * log_factor.exp()
        # The sampler stops at its narrowest noise scale, which supplies that much smoothing.
        variance = (scale.square() - sde.schedule.narrowest**2).clamp_min(0)
        context = model.context_features
        context = None if context is None else context.repeat(self.copies, 1)
        loss = self._error(sde, x, variance, log_factor, context, generator, is_training=True)
        return {"loss": loss, "denoising": loss}

    def _error(
        self,
        sde: ReverseTimeSDE,
        x: Tensor,
        variance: Tensor | float,
        log_factor: Tensor,
        context: Tensor | None,
        generator: Generator,
        is_training: bool,
    ) -> Tensor:
        # Evenly spaced times, shifted at random, have less noise than independent draws.
        spaced = torch.arange(len(x), device=x.device)[:, None] / len(x)
        time = (spaced + uniform((1,), x, generator)).frac()
        sigma = sde.schedule.sigma(time)
        noised = self.noising(
            x, sigma.square() + variance, generator, mirrored=True, context=context
        )
        time, sigma, log_factor = (part.repeat(2, 1) for part in (time, sigma, log_factor))
        points, target = noised.point, sigma * noised.score
        # A last step from the bank is shorter than σ, and its target noisier by the same ratio.
        weight = (noised.variance.sqrt() / sigma).clamp_max(1)
        if is_training and len(self.far_field.points):
            rows = slice(None, None, _FAR_INTERVAL)
            points[rows], time[rows], pull = self.far_field.draw(len(time[rows]), generator)
            target[rows] = pull / sde.schedule.sigma(time[rows])
            weight[rows].fill_(_FAR_WEIGHT)
        inputs = points, time, sde.schedule.sigma(time), log_factor, *as_inputs(noised.context)
        error = sde.drift_network(*inputs, generator=generator if is_training else None) - target
        return (sde.manifold.inner(points, error, keepdim=True) * weight).mean() / sde.manifold.dim

    def _tune(self, sde: ReverseTimeSDE, count: int, rate: Tensor, generator: Generator) -> None:
        log_factor = sde.smoothing.expand(count, 1).clone().requires_grad_()
        rows = resample(torch.arange(len(self.val), device=self.val.device), count, generator)
        context = None if self.val_context is None else self.val_context[rows]
        error = self._error(sde, self.val[rows], 0.0, log_factor, context, generator, False)
        (slopes,) = torch.autograd.grad(error, log_factor)
        # The slope in units of its standard error, which needs no scale of its own.
        significance = slopes.sum() / (slopes.norm() + 1e-30)
        sde.smoothing.sub_(rate * significance.clamp(-2, 2)).clamp_(*_LOG_FACTOR_RANGE)
