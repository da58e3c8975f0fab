"""Two accelerations of Sinkhorn: L-BFGS, and a coarse Newton correction."""

from collections.abc import Callable

import torch
from torch import Tensor

from rnsde_lightning.precision import has_fast_bfloat16
from rnsde_lightning.transport.algebra import Algebra, Vector, as_batch

_MEMORY = 8
# The most by which the first guess of the inverse Hessian lengthens a Sinkhorn step.
_LONGEST_FIRST_GUESS = 3.0
# A floor on the curvature, so that steps grow, but stay finite, where the objective is flat.
_LEAST_CURVATURE = 3e-5
# Bounds the step of a group that is all but cut off from the others.
_RIDGE = 1e-3


class QuasiNewton:
    """L-BFGS in the inner product weighted by b, where the Sinkhorn step is the gradient.

    It has the compact form of Byrd, Nocedal and Schnabel (1994), so a step is a few small products.
    """

    def __init__(self, algebra: Algebra, b: Tensor) -> None:
        self._algebra, self._b = algebra, algebra.vector(b)
        where = {"dtype": self._b.dtype, "device": self._b.device}

        def zeros(*shape: int) -> Vector:
            return algebra.arrays.zeros((*self._b.shape[:-1], *shape), **where)

        self._moves, self._changes = zeros(_MEMORY, b.shape[1]), zeros(_MEMORY, b.shape[1])
        # The diagonal of ⟨move i, change j⟩, and the inverse of its part where i ≤ j in time.
        self._curvatures, self._inverse = zeros(_MEMORY), zeros(_MEMORY, _MEMORY)
        self._gain, self._count = 1.0, 0

    def learn(self, move: Vector, change: Vector) -> None:
        """From a move, and the fall of the Sinkhorn step that came with it."""
        algebra, slot = self._algebra, self._count % _MEMORY
        change = change + _LEAST_CURVATURE * move
        self._moves[..., slot, :], self._changes[..., slot, :] = move, change
        weighted = self._b * change
        curvature = algebra.dot(move, weighted)
        reciprocal = (curvature > 1e-25) / (abs(curvature) + 1e-30)
        self._inverse[..., slot, :] = self._inverse[..., slot] = 0
        column = algebra.times(self._inverse, algebra.times(self._moves, weighted)) * -reciprocal
        column[..., slot : slot + 1], self._curvatures[..., slot : slot + 1] = reciprocal, curvature
        self._inverse[..., slot] = column
        gain = curvature / (algebra.dot(change, weighted) + 1e-30)
        self._gain = algebra.choose(gain > 1, algebra.least(gain, _LONGEST_FIRST_GUESS), 1.0)
        self._count += 1

    def step(self, plain: Vector, correction: Callable[[Vector], Vector] | None) -> Vector:
        """In place of the Sinkhorn step `plain`."""
        times, transposed_times = self._algebra.times, self._algebra.transposed_times
        along = times(self._inverse, times(self._moves, self._b * plain))
        rest = plain - transposed_times(self._changes, along)
        guess = self._gain * rest + correction(rest) if correction else self._gain * rest
        excess = self._curvatures * along - times(self._changes, self._b * guess)
        return guess + transposed_times(self._moves, transposed_times(self._inverse, excess))


class CoarseCorrection:
    """The rest of a Newton step, as if each group of rows had one potential.

    Sinkhorn moves mass about √ε in a step, and this moves it any distance. With Q the share of each
    column that each group supplies, the groups' Hessian is the Laplacian of Q diag(b) Qᵀ.

    Args:
        parts: [groups, m], which sum to `columns` [m]. They are overwritten.
    """

    def __init__(self, algebra: Algebra, parts: Tensor, columns: Tensor, b: Tensor) -> None:
        self._algebra, roots = algebra, b.sqrt() + 1e-12
        # The clamp keeps denormals out of the product.
        self._shares = parts.mul_(roots / columns).clamp_min_(1e-15)
        self._roots = algebra.vector(roots[None])
        # bfloat16 is enough, since rounded weights still give a graph Laplacian.
        rounded = self._shares.bfloat16() if has_fast_bfloat16(b.device) else self._shares
        links = (rounded @ rounded.T).double()
        links = (links + links.T) / 2
        self._factor = torch.linalg.cholesky_ex((links.sum(1) * (1 + _RIDGE)).diag() - links).L

    def __call__(self, plain: Vector) -> Vector:
        weighted = plain * self._roots
        weighted -= self._algebra.dot(weighted, self._roots) * self._roots
        excess = self._shares @ as_batch(weighted, self._shares[:1])[0]
        shifts = torch.cholesky_solve(excess.double()[:, None], self._factor).T.to(excess)
        return self._algebra.vector(shifts @ self._shares) / self._roots
