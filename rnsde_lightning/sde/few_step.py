"""A sampler that learns to make up for long steps."""

import math
from dataclasses import dataclass

from torch import Tensor, nn

from rnsde_lightning.sde.base import as_inputs, scaled
from rnsde_lightning.sde.reverse_time import ReverseTimeSDE
from rnsde_lightning.solvers import Increment

#: The number of steps that the corrections are trained for.
QUICK_STEPS = 6
#: A step is long if σ falls by more than this many e-folds in it.
LONG_STEP = 0.6
# Transport resolves no finer than this share of the data's spread.
_RESOLVED_SHARE = 0.1


@dataclass(frozen=True)
class FewStepSampler:
    """The steps of a reverse-time SDE, with corrections that vanish as the square of their length.

    Args:
        corrections: The networks `drift` and `diffusion`. The Kantorovich loss trains them.
    """

    sde: ReverseTimeSDE
    corrections: nn.ModuleDict

    def increment(
        self, x: Tensor, start: float, stop: float, context: Tensor | None = None
    ) -> Increment:
        schedule, weight = self.sde.schedule, min(1, QUICK_STEPS * (stop - start)) ** 2
        if (folds := schedule.log_range * (stop - start)) <= LONG_STEP:
            shift, scale = self.sde.increment(x, start, stop, context)
            log_factor = self._log_factor(x, (start + stop) / 2, weight)
            return Increment(shift, scaled(scale, log_factor.exp()))
        # A long step would overshoot. So it takes the mean and the variance that a reverse step
        # has if the data is a single point.
        sigma, variance = schedule.sigma(start), schedule.variance(start, stop)
        shift, scale = self.sde.increment_at(start, x, variance, context)
        if sigma <= _RESOLVED_SHARE * self.sde.spread:
            return Increment(shift, scale * math.exp(-folds))
        inputs = x.new_full((1, 1), start), x.new_full((1, 1), sigma), *as_inputs(context)
        field = self.corrections["drift"](x, *inputs)
        scale = scaled(scale, (self._log_factor(x, start, weight) - folds).exp())
        return Increment(shift.add(field, alpha=weight * variance / sigma), scale)

    def _log_factor(self, x: Tensor, t: float, weight: float) -> Tensor:
        return weight * self.corrections["diffusion"].log_factor(x.new_full((1, 1), t))  # type: ignore[operator]
