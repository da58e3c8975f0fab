"""The density of a simulated SDE, by importance sampling over backward paths."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from rnsde_lightning.cores import block_sizes, share_out
from rnsde_lightning.solvers.base import Solver
from rnsde_lightning.solvers.driver import Step, walk
from rnsde_lightning.solvers.proposal import Proposal
from rnsde_lightning.tensors import offshoots

_CALIBRATION_PATHS = 1024


class PathDensity:
    """The law of `solver` after `steps`, from the uniform law.

    p(y) = E[ Π step(x_k → x_k+1) / Π proposal(x_k+1 → x_k) ] / volume, over paths that the proposal
    walks back from y. The estimate of p is unbiased, so that of −log p errs upwards on average.
    Each step's proposal is fitted to forward paths.
    """

    def __init__(self, solver: Solver, steps: Sequence[Step], generator: Generator) -> None:
        self.solver, self.steps, self.generator = solver, steps, generator
        manifold = solver.manifold
        states = walk(
            solver, manifold.uniform(_CALIBRATION_PATHS, generator, torch.float32), steps, generator
        )
        next(states)
        # The next step's drift guides the way back, because the backward walk has it at hand.
        self.proposals = [
            Proposal(manifold, state.point, guiding.increment(state.point).shift, -state.arrival)
            for state, guiding in zip(states, [*steps[1:], steps[-1]], strict=True)
        ]

    def log_prob(self, y: Tensor, paths: int) -> Tensor:
        """[n, point_dim] to [n], with `paths` backward paths from each point."""
        sizes = block_sizes(len(y), y.device, paths)
        pieces = list(zip(y.split(sizes), offshoots(self.generator, len(sizes)), strict=True))
        sums = share_out(
            lambda piece: self._log_weights(*piece, paths).logsumexp(1), pieces, y.device
        )
        return torch.cat(list(sums)) - math.log(paths)

    def _log_weights(self, y: Tensor, generator: Generator, paths: int) -> Tensor:
        guide = self.steps[-1].increment(y).shift.repeat_interleave(paths, 0)
        x = y.repeat_interleave(paths, 0)
        log_weight = x.new_full((len(x),), -math.log(self.solver.manifold.volume))
        for index in reversed(range(len(self.steps))):
            proposal = self.proposals[index](x, guide)
            reversal = self.solver.reverse(x, proposal, index + 1, generator)
            x = reversal.point
            increment = self.steps[index].increment(x)
            log_weight += self.solver.log_step(reversal, increment) - reversal.log_proposal
            guide = increment.shift
        return log_weight.view(len(y), paths)
