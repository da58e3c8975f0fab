"""Entropic transport between clouds of points on a manifold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rnsde_lightning.errors import InputError, NumericalError, require_count, require_positive
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.tensors import Array, as_tensors
from rnsde_lightning.transport.gibbs import Gibbs, StreamedGibbs
from rnsde_lightning.transport.iteration import Solution, solve, solve_symmetric
from rnsde_lightning.transport.potential import Potential, soft_minimum
from rnsde_lightning.transport.sinkhorn import MAX_ITERATIONS, as_rows, as_weights

# Larger kernels are streamed. Cost and kernel of this size take 1.1 GB in float32.
_MOST_ENTRIES = 2**27
_BLOCK = 2**20


class Divergence(NamedTuple):
    value: Tensor
    #: The derivative of the value in the law of x, as a function on the manifold: the paper's −A.
    witness: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Transport:
    """Solves OT_ε with the cost d²/2 between clouds [..., n, point_dim] that carry weights."""

    manifold: Manifold
    epsilon: float
    tolerance: float = 1e-3
    max_iterations: int = MAX_ITERATIONS
    #: Whether missing the tolerance is an error. A training gradient can do without it.
    strict: bool = True
    #: Whether the clouds lie within a few √ε of each other, so that ε need not start large.
    are_close: bool = False

    def __post_init__(self) -> None:
        require_positive(epsilon=self.epsilon, tolerance=self.tolerance)
        require_count(max_iterations=self.max_iterations)

    def solve(self, x: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Potential, Tensor]:
        """The potential on x's side of OT_ε(x, y), and its values at x, differentiable in both."""
        start = torch.zeros_like(as_rows(b)) if self.are_close else None
        return self._solve(
            lambda gibbs: solve(gibbs, as_rows(a), as_rows(b), *self._limits, start), x, y, b
        )

    def divergence(self, x: Tensor, y: Tensor, a: Tensor, b: Tensor, debias: bool) -> Divergence:
        across, f = self.solve(x, y, a, b)
        value = (a * f).sum(-1) + (b * across.dual).sum(-1)
        if not debias:
            return Divergence(value, across)
        own, half_cost = self._half_own_cost(x, a)
        value = value - half_cost - self._half_own_cost(y, b)[1]
        return Divergence(value, lambda points: across(points) - own(points))

    @property
    def _limits(self) -> tuple[float, float, int]:
        return self.epsilon, self.tolerance, self.max_iterations

    def _half_own_cost(self, x: Tensor, a: Tensor) -> tuple[Potential, Tensor]:
        """The potential of OT_ε(x, x), and half that cost. One side carries the gradient."""
        own, f = self._solve(
            lambda gibbs: solve_symmetric(gibbs, as_rows(a), *self._limits), x, x.detach(), a
        )
        # Averaging the potential with its transform makes the error of second order.
        return own, (a * (f + (own.dual - f.detach()) / 2)).sum(-1)

    def _solve(
        self, iterate: Callable[[Gibbs], Solution], x: Tensor, y: Tensor, b: Tensor
    ) -> tuple[Potential, Tensor]:
        # A small cost is computed once, with its graph. A large one is computed again in blocks.
        cost = self.manifold.cost(x, y) if x.shape[-2] * b.numel() <= _BLOCK else None
        solution = iterate(self._large_gibbs(x, y) if cost is None else Gibbs(_as_batch(cost)))
        if self.strict and not solution.marginal_error.max() <= self.tolerance:
            raise NumericalError(
                f"Sinkhorn stopped at a marginal error of {solution.marginal_error.max():.2g} "
                f"after {solution.iterations} iterations. Raise epsilon, tolerance or "
                "max_iterations, or pass float64 points."
            )
        dual = solution.g.view(b.shape)
        potential = Potential(self.manifold, y, dual, b.detach(), self.epsilon)
        return potential, potential(x) if cost is None else soft_minimum(
            cost, dual, b, self.epsilon
        )

    def _large_gibbs(self, x: Tensor, y: Tensor) -> Gibbs:
        x, y = _as_batch(x), _as_batch(y)
        row = y.shape[0] * y.shape[1]
        if x.shape[1] * row > _MOST_ENTRIES:
            return StreamedGibbs(self.manifold.cost, x, y)
        rows = max(1, _BLOCK // row)
        cost = x.new_empty(*x.shape[:2], y.shape[1])
        for block, out in zip(x.split(rows, 1), cost.split(rows, 1), strict=True):
            out.copy_(self.manifold.cost(block, y))
        return Gibbs(cost)


def _as_batch(matrices: Tensor) -> Tensor:
    return matrices.detach().reshape(-1, *matrices.shape[-2:])


def as_clouds(
    manifold: Manifold, x: Array, y: Array, a: Array | None, b: Array | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Checked clouds with one batch shape, and their weights."""
    x, y = (manifold.as_points(cloud) for cloud in as_tensors(x, y))
    if min(x.ndim, y.ndim) < 2 or 0 in (x.numel(), y.numel()):
        raise InputError(f"Each cloud must have shape [..., n, {manifold.point_dim}] with n > 0.")
    batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = x.expand(*batch, -1, -1), y.expand(*batch, -1, -1)
    return x, y, as_weights(a, x.shape[:-1], x, "a"), as_weights(b, y.shape[:-1], y, "b")


def sinkhorn_divergence(
    manifold: Manifold,
    x: Array,
    y: Array,
    epsilon: float = 0.01,
    tolerance: float = 1e-3,
    *,
    a: Array | None = None,
    b: Array | None = None,
    debias: bool = True,
    max_iterations: int = MAX_ITERATIONS,
) -> Tensor:
    """OT_ε(x, y) − ½ OT_ε(x, x) − ½ OT_ε(y, y) for the cost d²/2, or without `debias` OT_ε(x, y).

    x is [..., n, point_dim] with weights a, and y is [..., m, point_dim] with weights b. The result
    [...] is differentiable in all four. Memory is bounded at any size.

    Raises:
        NumericalError: If a solve does not reach `tolerance`.
    """
    transport = Transport(manifold, epsilon, tolerance, max_iterations)
    return transport.divergence(*as_clouds(manifold, x, y, a, b), debias).value
