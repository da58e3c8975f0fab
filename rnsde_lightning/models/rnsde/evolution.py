"""The SDE that carries the first snapshot through the later ones."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from rnsde_lightning.nets import DiffusionNetwork
from rnsde_lightning.solvers import Increment, Step, even_steps

#: The drift resolves lengths down to this share of the data's spread.
FINEST_SHARE = 0.15
_DIFFUSION_FREEDOM = 2.0
_STEPS = 16


class Evolution(nn.Module):
    """W and β between the first and last of `times`, in the data's own unit of time.

    Networks of size 1 move a path by the data's `spread` over the whole span.
    """

    def __init__(self, drift: nn.Module, times: Sequence[float], spread: float) -> None:
        super().__init__()
        self.drift = drift
        self.diffusion = DiffusionNetwork(_DIFFUSION_FREEDOM)
        self.first, self.span, self.spread = times[0], times[-1] - times[0], spread
        #: For each snapshot, how many steps lead to it.
        self.arrivals = [0]
        self._edges = [self.first]
        for start, stop in pairwise(times):
            count = max(1, round(_STEPS * (stop - start) / self.span))
            self._edges += [step.stop for step in even_steps(self, start, stop, count)]
            self.arrivals.append(len(self._edges) - 1)

    def steps(self, until: float = math.inf) -> list[Step]:
        """The solver's steps. The last is cut short to end at `until`."""
        intervals = pairwise(self._edges)
        return [Step(self, start, min(stop, until)) for start, stop in intervals if start < until]

    def increment(self, x: Tensor, start: float, stop: float) -> Increment:
        duration = (stop - start) / self.span
        time = x.new_full((1, 1), (start - self.first) / self.span + duration / 2)
        field = self.drift(x, time, x.new_full((1, 1), FINEST_SHARE * self.spread))
        noise = self.diffusion(time).exp() * (self.spread / 2 * math.sqrt(duration))
        return Increment(field * (self.spread * duration), noise)
