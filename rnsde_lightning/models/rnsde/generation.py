"""The SDE that carries the uniform law to a density."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn

from rnsde_lightning.nets import DiffusionNetwork
from rnsde_lightning.solvers import Increment

Times = TypeVar("Times", float, Tensor)

# β may depart from its reference by up to this many e-folds.
_DIFFUSION_FREEDOM = 0.7


class Generation(nn.Module):
    """Coefficients on t in [0, 1], built around a noise scale σ(t) that falls geometrically.

    With β₀² = −dσ²/dt, the drift is W = β₀² network(t, x) / σ and the diffusion is
    β = β₀ exp(network(t)). Reversed Brownian motion is the case network(t, x) = σ ∇ log p_t.
    """

    #: The drift network's last input: the log of the factor that scales the data's smoothing.
    smoothing: Tensor

    def __init__(self, drift: nn.Module, widest: float, narrowest: float) -> None:
        super().__init__()
        self.drift = drift
        self.diffusion = DiffusionNetwork(_DIFFUSION_FREEDOM)
        self.widest, self.narrowest = widest, narrowest
        self.log_range = math.log(widest / narrowest)
        self.register_buffer("smoothing", torch.zeros(1, 1))

    def noise_scale(self, time: Times) -> Times:
        return self.widest * math.e ** (-self.log_range * time)

    def time_of(self, noise_scale: float) -> float:
        """When σ falls to `noise_scale`, within [0, 1]."""
        return min(1.0, max(0.0, math.log(self.widest / noise_scale) / self.log_range))

    def increment(self, x: Tensor, start: float, stop: float) -> Increment:
        # β₀² falls by a third or more within a step, so it is integrated exactly. Reading the
        # networks at the middle of the step cancels the leading error in the width of a mode.
        variance = self.noise_scale(start) ** 2 - self.noise_scale(stop) ** 2
        middle = (start + stop) / 2
        time, scale = x.new_full((1, 1), middle), self.noise_scale(middle)
        shift = self.drift(x, time, x.new_full((1, 1), scale), self.smoothing) * (variance / scale)
        return Increment(shift, self.diffusion(time).exp() * math.sqrt(variance))
