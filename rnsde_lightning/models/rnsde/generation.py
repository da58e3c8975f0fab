"""The SDE that carries the uniform law to a density."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn

from rnsde_lightning.nets import DiffusionNetwork
from rnsde_lightning.solvers import Increment

Times = TypeVar("Times", float, Tensor)

#: The steps of the sampler that the Kantorovich phase tunes.
QUICK_STEPS = 6
# β may depart from its reference by up to this many e-folds.
_DIFFUSION_FREEDOM = 0.7
# A step is long if σ falls by more than this many e-folds in it.
_LONG_STEP = 0.6
# Under more noise than this share of the data's spread, sharpening would move mass between regions.
_FINE_SHARE = 0.3
# Transport sees no finer than this share, so there it could only spoil a long step's density.
_VISIBLE_SHARE = 0.1


class Generation(nn.Module):
    """Coefficients on t in [0, 1], built around a noise scale σ(t) that falls geometrically.

    With β₀² = −dσ²/dt, the drift is W = β₀² network(t, x) / σ and the diffusion is
    β = β₀ exp(network(t)). Reversed Brownian motion is the case network(t, x) = σ ∇ log p_t.

    Args:
        correction: A second drift network, for transport to tune beside a denoised one. It and β's
            network mend the error of long steps, so they count with the square of a step's length.
        sharpness: A factor on the drift at fine scales, where regression shrinks it and so blurs.
    """

    #: The drift network's last input: the log of the factor that scales the data's smoothing.
    smoothing: Tensor

    def __init__(
        self,
        drift: nn.Module,
        widest: float,
        narrowest: float,
        spread: float,
        correction: nn.Module | None = None,
        sharpness: float = 1.0,
    ) -> None:
        super().__init__()
        self.drift = drift
        self.diffusion = DiffusionNetwork(_DIFFUSION_FREEDOM)
        self.correction, self.sharpness, self.spread = correction, sharpness, spread
        self.widest, self.narrowest = widest, narrowest
        self.log_range = math.log(widest / narrowest)
        self.register_buffer("smoothing", torch.zeros(1, 1))

    def noise_scale(self, time: Times) -> Times:
        return self.widest * math.e ** (-self.log_range * time)

    def time_of(self, noise_scale: float) -> float:
        """When σ falls to `noise_scale`, within [0, 1]."""
        return min(1.0, max(0.0, math.log(self.widest / noise_scale) / self.log_range))

    def increment(self, x: Tensor, start: float, stop: float) -> Increment:
        # β₀² falls by a third or more within a step, so it is integrated exactly.
        variance = self.noise_scale(start) ** 2 - self.noise_scale(stop) ** 2
        folds = self.log_range * (stop - start)
        # Reading the networks at the middle of a short step cancels the leading error in the width
        # of a mode. A long step would overshoot, so it takes the mean and the variance that a
        # reverse step has where the data is one point.
        is_long = self.correction is not None and folds > _LONG_STEP
        moment = start if is_long else (start + stop) / 2
        time, scale = x.new_full((1, 1), moment), self.noise_scale(moment)
        inputs = x, time, x.new_full((1, 1), scale)
        is_fine = not is_long and self.noise_scale(start) < _FINE_SHARE * self.spread
        field = self.drift(*inputs, self.smoothing) * (self.sharpness if is_fine else 1)
        log_factor = self.diffusion(time)
        if self.correction is not None:
            weight = min(1, QUICK_STEPS * (stop - start)) ** 2
            weight *= not is_long or scale > _VISIBLE_SHARE * self.spread
            log_factor = weight * log_factor
            if is_long:
                field = field + weight * self.correction(*inputs)
                log_factor = log_factor - folds
        return Increment(field * (variance / scale), log_factor.exp() * math.sqrt(variance))
