"""The density of a simulated SDE, by importance sampling over backward paths."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from rnsde_lightning.solvers.base import Increment, Solver
from rnsde_lightning.solvers.driver import Step, walk

_ROWS_AT_ONCE = 2048
_CALIBRATION_PATHS = 1024


class PathDensity:
    """The law of `solver` after `steps`, from the uniform law.

    p(y) = E[ Π step(x_k → x_k+1) / Π proposal(x_k+1 → x_k) ] / volume, over paths that the proposal
    walks back from y. The estimate of p is unbiased, so that of −log p is an upper bound on average.

    The proposal steps by a multiple of the drift plus noise. Multiple and noise scale are fitted to
    forward paths, step by step. That gives Brownian motion for an SDE that reverses Brownian
    motion, and the negated drift for one that mostly transports.
    """

    def __init__(self, solver: Solver, steps: Sequence[Step], generator: Generator) -> None:
        self.solver, self.steps, self.generator = solver, steps, generator
        manifold = solver.manifold
        states = walk(solver, manifold.uniform(_CALIBRATION_PATHS, generator), steps, generator)
        next(states)
        self.proposals = []
        # The next step's drift guides the way back, because the backward walk has it at hand.
        for state, guiding in zip(states, [*steps[1:], steps[-1]], strict=True):
            x, back = state.point, -state.arrival
            guide = guiding.increment(x).shift
            multiple = manifold.inner(x, guide, back).sum() / (manifold.inner(x, guide).sum() + 1e-30)
            variance = manifold.inner(x, back - multiple * guide).mean() / manifold.dim
            self.proposals.append((multiple, variance.sqrt()))

    def log_prob(self, y: Tensor, paths: int) -> Tensor:
        """[n, point_dim] to [n], with `paths` backward paths from each point."""
        blocks = y.split(max(1, _ROWS_AT_ONCE // paths))
        return torch.cat([self._log_weights(b, paths).logsumexp(1) for b in blocks]) - math.log(paths)

    def _log_weights(self, y: Tensor, paths: int) -> Tensor:
        guide = self.steps[-1].increment(y).shift.repeat_interleave(paths, 0)
        x = y.repeat_interleave(paths, 0)
        log_weight = x.new_full((len(x),), -math.log(self.solver.manifold.volume))
        for index in reversed(range(len(self.steps))):
            multiple, scale = self.proposals[index]
            proposal = Increment(multiple * guide, scale)
            reversal = self.solver.reverse(x, proposal, index + 1, self.generator)
            x = reversal.point
            increment = self.steps[index].increment(x)
            log_weight += self.solver.log_step(reversal, increment) - reversal.log_proposal
            guide = increment.shift
        return log_weight.view(len(y), paths)
