"""The Sinkhorn fixed point (1)-(4), found by products with the Gibbs kernel."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnsde_lightning.transport.gibbs import Gibbs, Vector

_MEMORY = 8
_EPSILON_RATIO = 5.0
_COARSE_TOLERANCE = 1e-2
# Log scalings are absorbed into the potentials beyond this, long before clamped entries matter.
_LARGEST_LOG_SCALING = 16.0
_LONGEST_LEAP = 4.0
# Each look at the error makes a GPU wait for the host.
_GPU_CHECK_INTERVAL = 4


class Solution(NamedTuple):
    f: Tensor
    g: Tensor
    marginal_error: Tensor
    iterations: int


def solve(
    gibbs: Gibbs,
    a: Tensor,
    b: Tensor,
    epsilon: float,
    tolerance: float,
    max_iterations: int,
    g: Tensor | None = None,
) -> Solution:
    """Potentials for the weights a [batch, n] and b [batch, m]. Without a g, ε starts large."""
    stages = 0
    if g is None:
        g = torch.zeros_like(b)
        excess = max(1.0, gibbs.spread() / (20 * epsilon))
        stages = min(12, math.ceil(math.log(excess, _EPSILON_RATIO) - 0.25))
    used = 0
    for stage in range(stages, -1, -1):
        current = epsilon * _EPSILON_RATIO**stage
        goal = max(tolerance, _COARSE_TOLERANCE) if stage else tolerance
        # The last stage always runs, so that the reported error is the error at ε itself.
        limit = max_iterations // 2 if stage else max_iterations
        while used < limit:
            f = gibbs.absorb(g, current)
            scalings = _scale(gibbs, gibbs.vector(a), gibbs.vector(b), goal, limit - used)
            log_u, log_v, error = (torch.as_tensor(part) for part in scalings[:3])
            f, g, used = f + current * log_u, g + current * log_v, used + scalings[3]
            if not error.max() > goal:
                break
    return Solution(f, g, error, used)


def solve_symmetric(
    gibbs: Gibbs, a: Tensor, epsilon: float, tolerance: float, max_iterations: int
) -> Solution:
    """The potential f = g of a cloud against itself, by averaging f with its transform."""
    arrays, weights = gibbs.arrays, gibbs.vector(a)
    # The zero cost on the diagonal makes the absorbed f zero too.
    gibbs.absorb(torch.zeros_like(a), epsilon)
    scaling = arrays.ones_like(weights)
    for used in range(1, max_iterations + 1):
        marginal = scaling * gibbs.row_sums(weights * scaling)
        error = (weights * abs(marginal - 1)).sum(-1)
        if used == max_iterations or (_is_check(arrays, used) and not error.max() > tolerance):
            break
        scaling = scaling / arrays.sqrt(marginal)
    f = epsilon * torch.as_tensor(scaling).log()
    return Solution(f, f, torch.as_tensor(error), used)


def _scale(
    gibbs: Gibbs, a: Vector, b: Vector, tolerance: float, max_iterations: int
) -> tuple[Vector, Vector, Vector, int]:
    """Log scalings of rows and columns, until they fit the marginals or need absorbing.

    Each iterate is extrapolated from the last few (Anderson). One that lowers the dual objective
    is followed by a plain Sinkhorn step from the best so far, which cannot lower it (4).
    """
    arrays = gibbs.arrays
    mixer = _Anderson(arrays, b)
    log_v = fallback = arrays.zeros_like(b)
    best = b[:, :1] - math.inf
    slack = 100 * arrays.finfo(b.dtype).eps
    for used in range(1, max_iterations + 1):
        v = arrays.exp(log_v)
        rows, columns = gibbs.sweep(a, b * v)
        marginal, log_rows = v * columns, arrays.log(rows)
        error = (b * abs(marginal - 1)).sum(-1)
        if used == max_iterations or (_is_check(arrays, used) and not error.max() > tolerance):
            break
        objective = ((b * log_v).sum(-1) - (a * log_rows).sum(-1))[:, None]
        improved = objective >= best - slack
        residual = -arrays.log(marginal)
        plain = log_v + residual
        best = arrays.where(improved, objective, best)
        fallback = arrays.where(improved, plain, fallback)
        leap = (mixer.extrapolate(plain, residual) - plain).clip(-_LONGEST_LEAP, _LONGEST_LEAP)
        log_v = arrays.where(improved, plain + leap, fallback)
        if _is_check(arrays, used) and abs(log_v).max() > _LARGEST_LOG_SCALING:
            return -log_rows, fallback, error + math.inf, used
    return -log_rows, log_v, error, used


def _is_check(arrays: Any, iteration: int) -> bool:
    return arrays is np or iteration % _GPU_CHECK_INTERVAL == 0


class _Anderson:
    """The mix of recent iterates whose residuals cancel best, in the norm weighted by b."""

    def __init__(self, arrays: Any, b: Vector) -> None:
        self.root_weights = arrays.sqrt(b)
        self.iterates = arrays.stack([arrays.zeros_like(b)] * _MEMORY, 1)
        self.residuals = arrays.zeros_like(self.iterates)
        identity = arrays.eye(_MEMORY, dtype=b.dtype, device=b.device)
        self.ridge = 1 + 1e-4 * identity
        self.floor = 1e-30 * identity
        self.ones = identity.sum(0)[None, :, None]
        self.solve = np.linalg.solve if arrays is np else lambda *s: torch.linalg.solve_ex(*s)[0]
        self.count = 0

    def extrapolate(self, iterate: Vector, residual: Vector) -> Vector:
        slot = self.count % _MEMORY
        self.iterates[:, slot] = iterate
        self.residuals[:, slot] = residual * self.root_weights
        self.count += 1
        size = min(self.count, _MEMORY)
        residuals = self.residuals[:, :size]
        gram = (residuals @ residuals.mT) * self.ridge[:size, :size] + self.floor[:size, :size]
        mix = self.solve(gram, self.ones[:, :size]).mT
        return ((mix / mix.sum(-1)[..., None]) @ self.iterates[:, :size])[:, 0]
