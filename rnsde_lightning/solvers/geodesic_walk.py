"""The geodesic random walk."""

import torch
from torch import Generator, Tensor

from rnsde_lightning.solvers.base import Increment, Reversal, Solver, State
from rnsde_lightning.tensors import normal


class GeodesicWalk(Solver):
    """x ← exp_x(W h + β √h ξ). It needs no chart, and its weak order is 1.

    The geodesic flow preserves volume on the tangent bundle (Liouville). So a step and its
    reversal are weighed by the Gaussian densities of their two velocities alone: no Jacobian, no
    logarithm, and a step that wraps round the manifold counts alike in both directions.
    """

    name = "geodesic_walk"

    def step(self, state: State, increment: Increment, noise: Tensor) -> State:
        return State(*self.manifold.flow(state.point, self._draw(state.point, increment, noise)))

    def reverse(
        self, y: Tensor, proposal: Increment, steps_left: int, generator: Generator
    ) -> Reversal:
        velocity = self._draw(y, proposal, normal((len(y), self.manifold.noise_dim), y, generator))
        x, arrival = self.manifold.flow(y, velocity)
        return Reversal(x, -arrival, self._log_gaussian(y, velocity, proposal))

    def log_step(self, reversal: Reversal, increment: Increment) -> Tensor:
        return self._log_gaussian(reversal.point, reversal.trace, increment)

    def _draw(self, x: Tensor, increment: Increment, noise: Tensor) -> Tensor:
        return torch.addcmul(increment.shift, increment.scale, self.manifold.tangent(x, noise))

    def _log_gaussian(self, x: Tensor, velocity: Tensor, increment: Increment) -> Tensor:
        """Without the factor (2π)^(−dim/2), which cancels between step and proposal."""
        square = self.manifold.inner(x, (velocity - increment.shift) / increment.scale)
        return -square / 2 - self.manifold.dim * increment.scale.log().flatten()
