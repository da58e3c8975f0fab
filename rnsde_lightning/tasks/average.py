"""A moving average of the weights."""

from collections.abc import Iterable

import torch
from torch import Tensor


class WeightAverage:
    """Averages over about the last fiftieth of the steps so far, whatever the run's length."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._live = [parameter.detach() for parameter in parameters]
        self.mean = [weights.clone() for weights in self._live]

    def update(self, step: int) -> None:
        torch._foreach_lerp_(self.mean, self._live, 50 / (49 + step))

    def swap(self) -> None:
        for live, mean in zip(self._live, self.mean, strict=True):
            held = live.clone()
            live.copy_(mean)
            mean.copy_(held)

    def restart(self) -> None:
        torch._foreach_copy_(self.mean, self._live)
