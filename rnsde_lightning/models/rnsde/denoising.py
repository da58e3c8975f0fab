"""The warm start: regression on the drift that reverses Brownian motion started at the data."""

import torch
from torch import Generator, Tensor

from rnsde_lightning.models.base import Progress
from rnsde_lightning.models.rnsde.generation import Generation
from rnsde_lightning.models.rnsde.heat import Heat
from rnsde_lightning.models.rnsde.smoothing import Smoothing
from rnsde_lightning.models.rnsde.strays import Strays
from rnsde_lightning.tensors import normal, resample, uniform

_STRAY_INTERVAL = 47
_STRAY_WEIGHT = 0.05
_TUNING_INTERVAL = 8
_TUNING_RATE = 0.02
# Training sees log factors this far around the tuned one, so that the network knows their effect.
_TUNING_SPREAD = 0.25
_LOG_FACTOR_RANGE = (-2.5, 0.7)


class DenoisingLoss:
    """Denoising score matching on smoothed data. It needs no simulation of the model.

    A network needs less smoothing than a kernel estimate, and more the longer it trains. So it is
    told the factor by which the smoothing was scaled, and that factor descends the loss on
    unsmoothed validation points, which bounds their negative log-likelihood.

    Args:
        copies: How many mirrored pairs of examples each point of a batch gives.
    """

    def __init__(
        self,
        sde: Generation,
        heat: Heat,
        smoothing: Smoothing,
        strays: Strays,
        val: Tensor,
        copies: int,
    ) -> None:
        self.sde, self.heat, self.smoothing, self.val = sde, heat, smoothing, val
        self.strays, self.copies = strays, copies

    def __call__(self, x: Tensor, rows: Tensor, progress: Progress, generator: Generator) -> Tensor:
        """x [n, point_dim] are the training points at `rows`."""
        if progress.step % _TUNING_INTERVAL == 0 and progress.share > 0.05:
            self._tune(len(x) // 2, _TUNING_RATE * (1 - progress.share) ** 0.5, generator)
        x, rows = x.repeat(self.copies, 1), rows.repeat(self.copies)
        log_factor = self.sde.smoothing + _TUNING_SPREAD * normal((len(x), 1), x, generator)
        scale = self.smoothing.draw(rows, generator) * log_factor.exp()
        # The sampler stops at its narrowest noise scale, which supplies that much smoothing.
        variance = (scale.square() - self.sde.narrowest**2).clamp_min(0)
        return self._error(x, variance, log_factor, generator, is_training=True)

    def _error(
        self,
        x: Tensor,
        variance: Tensor | float,
        log_factor: Tensor,
        generator: Generator,
        is_training: bool,
    ) -> Tensor:
        # Evenly spaced times, shifted at random: less noise than independent draws.
        spaced = torch.arange(len(x), device=x.device)[:, None] / len(x)
        time = (spaced + uniform((1,), x, generator)).frac()
        scale = self.sde.noise_scale(time)
        noised = self.heat(x, scale.square() + variance, generator, mirrored=True)
        time, scale, log_factor = (part.repeat(2, 1) for part in (time, scale, log_factor))
        points, target = noised.point, scale * noised.score
        # A last step from the bank is shorter than σ, and its target noisier by the same ratio.
        weight = (noised.variance.sqrt() / scale).clamp_max(1)
        if is_training and len(self.strays.points):
            rows = slice(None, None, _STRAY_INTERVAL)
            points[rows], time[rows], pull = self.strays.draw(len(time[rows]), generator)
            target[rows], weight[rows] = pull / self.sde.noise_scale(time[rows]), _STRAY_WEIGHT
        inputs = points, time, self.sde.noise_scale(time), log_factor
        error = self.sde.drift(*inputs, generator=generator if is_training else None) - target
        manifold = self.heat.manifold
        return (manifold.inner(points, error, keepdim=True) * weight).mean() / manifold.dim

    def _tune(self, count: int, rate: float, generator: Generator) -> None:
        log_factor = self.sde.smoothing.expand(count, 1).clone().requires_grad_()
        error = self._error(
            resample(self.val, count, generator), 0.0, log_factor, generator, is_training=False
        )
        (slopes,) = torch.autograd.grad(error, log_factor)
        # The slope in units of its standard error, which needs no scale of its own.
        significance = slopes.sum() / (slopes.norm() + 1e-30)
        self.sde.smoothing.sub_(rate * significance.clamp(-2, 2)).clamp_(*_LOG_FACTOR_RANGE)
