"""Layers that hold several independent networks. Each takes an equal run of the rows."""

import math

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import normalize


class EnsembleLinear(nn.Module):
    """[members × n, ..., inputs] to [members × n, ..., outputs]. `scale` sizes first weights."""

    def __init__(self, members: int, inputs: int, outputs: int, scale: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(scale * torch.randn(members, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(len(self.weight), -1, x.shape[-1])
        return torch.baddbmm(self.bias, rows, self.weight).view(*x.shape[:-1], -1)


class EnsembleWaves(nn.Module):
    """sin(ω·e + φ), with |ω| log-spaced over a band and each member's own directions."""

    frequencies: Tensor
    phases: Tensor

    def __init__(
        self, members: int, inputs: int, count: int, lowest: float, highest: float
    ) -> None:
        super().__init__()
        magnitudes = torch.logspace(math.log10(lowest), math.log10(highest), count)
        directions = normalize(torch.randn(members, inputs, count), dim=1)
        self.register_buffer("frequencies", directions * magnitudes)
        self.register_buffer("phases", torch.rand(members, 1, count) * math.tau)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(len(self.phases), -1, x.shape[-1])
        return torch.baddbmm(self.phases, rows, self.frequencies).sin().view(*x.shape[:-1], -1)


def dropped(units: Tensor, share: float, generator: Generator | None) -> Tensor:
    if generator is None or share == 0:
        return units
    is_kept = torch.rand(units.shape, generator=generator, device=units.device) > share
    return units * is_kept / (1 - share)
