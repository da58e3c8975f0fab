"""What the networks see of a point and of time."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from rnsde_lightning.tensors import apply_in_place


class FourierFeatures(nn.Module):
    """sin(ω·e + φ) exp(−(|ω| σ)²/8) of an embedded point e, with |ω| log-spaced over a band.

    The damping hides detail finer than the noise scale σ, which would otherwise derail training.
    """

    frequencies: Tensor
    phases: Tensor
    damping: Tensor

    def __init__(self, embedding_dim: int, count: int, lowest: float, highest: float) -> None:
        super().__init__()
        magnitudes = torch.logspace(math.log10(lowest), math.log10(highest), count)
        directions = normalize(torch.randn(embedding_dim, count), dim=0)
        self.register_buffer("frequencies", directions * magnitudes)
        self.register_buffer("phases", torch.rand(count) * math.tau)
        self.register_buffer("damping", -magnitudes.square() / (8 * math.log(2)))

    def forward(self, embedded: Tensor, blur: Tensor) -> Tensor:
        """[n, embedding_dim] and σ [1 or n, 1] to [n, count]."""
        # The clamp keeps denormals, which are slow, out of the layers that follow.
        amplitude = (blur.square() * self.damping).clamp_min_(-24).exp2_()
        return (
            apply_in_place("sin", torch.addmm(self.phases, embedded, self.frequencies)) * amplitude
        )


class TimeFeatures(nn.Module):
    """cos(π k t) for k = 1 to `count`: [n, 1] times in [0, 1] to [n, count]."""

    rates: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("rates", math.pi * torch.arange(1, count + 1), persistent=False)

    def forward(self, time: Tensor) -> Tensor:
        return (time * self.rates).cos() * (math.pi / self.rates).sqrt()
