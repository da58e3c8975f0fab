"""Two ways to get further than a Sinkhorn step does."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rnsde_lightning.transport.gibbs import Gibbs, Vector

_MEMORY = 8
# In Sinkhorn steps. No curvature exceeds that of a single step.
_LONGEST_FIRST_GUESS = 3.0
# On a plateau this makes the steps grow.
_LEAST_CURVATURE = 3e-5
# Bounds the step of a group that is all but cut off from the others.
_RIDGE = 1e-3


class QuasiNewton:
    """L-BFGS in the inner product weighted by b, where the Sinkhorn step is the gradient.

    It has the compact form of Byrd, Nocedal and Schnabel (1994), so a step is a few small products.
    """

    def __init__(self, arrays: Any, b: Vector) -> None:
        def zeros(*shape: int) -> Vector:
            return arrays.zeros((len(b), *shape), dtype=b.dtype, device=b.device)

        self._arrays, self._b, self._count = arrays, b, 0
        self._moves, self._changes = zeros(_MEMORY, b.shape[1]), zeros(_MEMORY, b.shape[1])
        # The diagonal of ⟨move i, change j⟩, and the inverse of its part where i ≤ j in time.
        self._curvatures, self._inverse = zeros(_MEMORY, 1), zeros(_MEMORY, _MEMORY)
        self._gain = zeros(1) + 1

    def learn(self, move: Vector, change: Vector) -> None:
        """From a move, and the fall of the Sinkhorn step that came with it."""
        slot, self._count = self._count % _MEMORY, self._count + 1
        change = change + _LEAST_CURVATURE * move
        self._moves[:, slot], self._changes[:, slot] = move, change
        weighted = (self._b * change)[..., None]
        products = self._moves @ weighted
        curvature = products[:, slot]
        reciprocal = (curvature > 1e-25) / (abs(curvature) + 1e-30)
        self._inverse[:, slot] = 0
        self._inverse[..., slot] = (self._inverse @ products)[..., 0] * -reciprocal
        self._inverse[:, slot, slot : slot + 1], self._curvatures[:, slot] = reciprocal, curvature
        gain = curvature / (dot(change, weighted[..., 0]) + 1e-30)
        self._gain = clip(self._arrays, gain, 1, _LONGEST_FIRST_GUESS)

    def step(self, plain: Vector, correction: Callable[[Vector], Vector] | None) -> Vector:
        """In place of the Sinkhorn step `plain`."""
        along = self._inverse @ (self._moves @ (self._b * plain)[..., None])
        rest = plain - (along.mT @ self._changes)[:, 0]
        guess = self._gain * rest + correction(rest) if correction else self._gain * rest
        excess = self._curvatures * along - self._changes @ (self._b * guess)[..., None]
        return guess + (excess.mT @ self._inverse @ self._moves)[:, 0]


def dot(u: Vector, v: Vector) -> Vector:
    """[batch, n] twice to [batch, 1]."""
    return (u[:, None] @ v[..., None])[:, 0]


def clip(arrays: Any, values: Vector, low: float, high: float) -> Vector:
    # NumPy's own spends longer on its arguments than on the work.
    return np.minimum(np.maximum(values, low), high) if arrays is np else values.clamp(low, high)


class CoarseCorrection:
    """The rest of a Newton step, as if each group of rows had one potential.

    Sinkhorn moves mass about √ε in a step, and this moves it any distance. With Q the share of each
    column that each group supplies, the groups' Hessian is the Laplacian of Q diag(b) Qᵀ.

    Args:
        parts: [groups, m], proportional in each column to Q. They are overwritten.
    """

    def __init__(self, gibbs: Gibbs, parts: Vector, columns: Vector, b: Vector) -> None:
        self._vector = gibbs.vector
        self._roots = torch.as_tensor(b)[0].sqrt()
        # The clamp keeps denormals out of the product.
        self._shares = torch.as_tensor(parts).mul_(self._roots / torch.as_tensor(columns))
        self._shares.clamp_min_(1e-15)
        links = (self._shares @ self._shares.T).double()
        links = links + links.T
        self._factor = torch.linalg.cholesky_ex((links.sum(1) * (1 + _RIDGE)).diag() - links).L

    def __call__(self, residual: Vector) -> Vector:
        weighted = torch.as_tensor(residual)[0] * self._roots
        weighted -= (weighted @ self._roots) * self._roots
        excess = (self._shares @ weighted).double()[:, None]
        shifts = 2 * torch.cholesky_solve(excess, self._factor).T.to(weighted)
        return self._vector(
            torch.where(self._roots > 1e-12, shifts @ self._shares / self._roots, 0)
        )
