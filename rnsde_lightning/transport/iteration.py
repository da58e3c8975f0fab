"""The Sinkhorn fixed point (1)-(4), found by products with the Gibbs kernel."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnsde_lightning.transport.acceleration import CoarseCorrection, QuasiNewton, clip, dot
from rnsde_lightning.transport.gibbs import DenseGibbs, Gibbs, Vector, exponentiate
from rnsde_lightning.transport.groups import Groups

#: Lighter columns are left out, so that they cannot set a row's scale. Their g means nothing.
WEIGHTLESS = 1e-15
_EPSILON_RATIO = 5.0
_COARSE_TOLERANCE = 5e-3
_LONGEST_LEAP = 4.0
# Merged rows stand for their groups until a column takes about this share from a single group.
_MOST_EXCLUSIVE = 0.15
# Iterations, after which the links between groups have changed too much.
_CORRECTION_LIFE = 16
# The symmetric update's eigenvalues lie in [1, 2], and these steps cancel 2, 1 and 3/2 in turn.
_SYMMETRIC_STEPS = (1 / 2, 1, 2 / 3)
# Each look at the error makes a GPU wait for the host.
_GPU_CHECK_INTERVAL = 4


class Solution(NamedTuple):
    """f is the soft minimum of g, so the plan's rows are exact. The error is in its columns."""

    f: Tensor
    g: Tensor
    marginal_error: Tensor
    iterations: int


class Start(NamedTuple):
    """A potential g [batch, m] that is about right at this ε, which is no less than the last."""

    g: Tensor
    epsilon: float
    iterations: int = 0


def solve(
    gibbs: Gibbs,
    a: Tensor,
    b: Tensor,
    epsilon: float,
    tolerance: float,
    max_iterations: int,
    start: Start | None = None,
) -> Solution:
    """Potentials for the weights a [batch, n] and b [batch, m]. Without a start, ε begins large."""
    rough, groups = max(tolerance, _COARSE_TOLERANCE), None
    if start is None:
        assert isinstance(gibbs, DenseGibbs)
        low, high = gibbs.cost[:, :: max(1, a.shape[1] // 32)].aminmax()
        start = Start(torch.zeros_like(b), float(high - low) / 20)
        stages = _stages(start, epsilon)
        if len(stages) > 1 and (groups := gibbs.groups()):
            start = _start_merged(gibbs, groups, a, b, stages, rough, max_iterations // 4)
    else:
        groups = gibbs.groups()
    g, used = start.g, start.iterations
    # The last stage always runs, so that the reported error is the error at ε itself.
    for current in _stages(start, epsilon)[:-1]:
        if (left := max_iterations // 2 - used) > 0:
            _, g, _, taken = _stage(gibbs, groups, a, b, g, current, rough, left)
            used += taken
    solution = _stage(gibbs, groups, a, b, g, epsilon, tolerance, max_iterations - used)
    return solution._replace(iterations=used + solution.iterations)


def _stages(start: Start, epsilon: float) -> list[float]:
    count = math.ceil(math.log(max(1.0, start.epsilon / epsilon), _EPSILON_RATIO) - 0.25)
    larger = (epsilon * _EPSILON_RATIO**stage for stage in range(min(12, count), 0, -1))
    return [*(min(stage, start.epsilon) for stage in larger), epsilon]


def solve_symmetric(
    gibbs: Gibbs,
    a: Tensor,
    epsilon: float,
    tolerance: float,
    max_iterations: int,
    start: Start | None = None,
) -> Solution:
    """The potential of a cloud against itself, by moving it part of the way to its transform."""
    arrays, weights = gibbs.arrays, gibbs.vector(a)
    # The zero cost on the diagonal makes the absorbed f zero too.
    gibbs.absorb(torch.zeros_like(a), epsilon)
    scaling = arrays.ones_like(weights)
    if start is not None:
        # No point sends itself more than its weight.
        highest = a.clamp_min(1e-12).rsqrt()
        scaling = gibbs.vector((start.g / epsilon).exp().clamp_min(1).minimum(highest))
    for used in range(1, max_iterations + 1):
        rows = gibbs.row_sums(weights * scaling)
        marginal = scaling * rows
        error = (weights * abs(marginal - 1)).sum(-1)
        if used == max_iterations or (_is_check(arrays, used) and not error.max() > tolerance):
            break
        scaling = scaling / marginal ** _SYMMETRIC_STEPS[(used - 1) % len(_SYMMETRIC_STEPS)]
    f, g = (epsilon * torch.as_tensor(part).log() for part in (1 / rows, scaling))
    return Solution(gibbs.f + f, g, torch.as_tensor(error), used)


def _start_merged(
    gibbs: DenseGibbs,
    groups: Groups,
    a: Tensor,
    b: Tensor,
    stages: list[float],
    tolerance: float,
    max_iterations: int,
) -> Start:
    """Takes the first stages with each group's mean row in place of its rows."""
    coarse, weights = DenseGibbs(groups.means(gibbs.cost[0], a[0])[None]), groups.totals(a[0])[None]
    columns = coarse.cost[..., :: max(1, b.shape[1] // 64)].mT
    g, used = torch.zeros_like(b), 0
    for current in stages:
        if used == max_iterations:
            break
        f, g, _, taken = _stage(
            coarse, None, weights, b, g, current, tolerance, max_iterations - used
        )
        used += taken
        supply = exponentiate(columns, f + current * weights.log(), current)[0]
        if supply.sum(-1).reciprocal().mean() > _MOST_EXCLUSIVE:
            break
    return Start(g, current, used)


def _stage(
    gibbs: Gibbs,
    groups: Groups | None,
    a: Tensor,
    b: Tensor,
    g: Tensor,
    epsilon: float,
    tolerance: float,
    max_iterations: int,
) -> Solution:
    """Solves at one ε, from g."""
    used, weights = 0, (gibbs.vector(a), gibbs.vector(b))
    while True:
        gibbs.absorb(g.masked_fill(b < WEIGHTLESS, -math.inf), epsilon)
        *scalings, taken = _scale(gibbs, groups, *weights, tolerance, max_iterations - used)
        log_u, log_v, error = (torch.as_tensor(part) for part in scalings)
        g, used = g + epsilon * log_v, used + taken
        if used == max_iterations or (not error.max() > tolerance and gibbs.is_exact_for(log_v)):
            return Solution(gibbs.f + epsilon * log_u, g, error, used)


def _scale(
    gibbs: Gibbs, groups: Groups | None, a: Vector, b: Vector, tolerance: float, max_iterations: int
) -> tuple[Vector, Vector, Vector, int]:
    """Log scalings of rows and columns, until they fit the marginals or need absorbing.

    Each iterate is a Sinkhorn step from the best so far, which cannot lower the dual objective (4),
    and a quasi-Newton leap, which is cut short after one that did. Scalings stop at the kernel's
    reach, until those that are held there make a quarter of the error.
    """
    arrays, reach = gibbs.arrays, gibbs.reach
    newton, correction = QuasiNewton(arrays, b), None
    log_v = best_log_v = best_step = arrays.zeros_like(b)
    best = b[:, :1] - math.inf
    radius = taken = arrays.ones_like(best) * _LONGEST_LEAP
    # The objective hardly sees a light column, whose leaps are wild and would shorten all others.
    is_heavy = b > 1e-3 / b.shape[1]
    slack = 100 * arrays.finfo(b.dtype).eps
    for used in range(1, max_iterations + 1):
        v, by_group = arrays.exp(log_v), groups if used % _CORRECTION_LIFE == 1 else None
        rows, parts = gibbs.sweep(a, b * v, by_group)
        columns = parts.sum(0)[None] if by_group else parts
        misfit, log_rows = abs(v * columns - 1), arrays.log(rows)
        error, is_check = dot(b, misfit)[:, 0], _is_check(arrays, used)
        if used == max_iterations or (is_check and not error.max() > tolerance):
            break
        wanted = -arrays.log(columns)
        allowed = clip(arrays, wanted, -reach, reach)
        step = allowed - log_v
        objective = dot(b, log_v) - dot(a, log_rows)
        improved = objective >= best - slack
        if is_check and (is_held := allowed != wanted).any():
            # What they lack the others have too much of, so they can make half at most.
            is_stuck = improved & (
                4 * dot(b, misfit * is_held) > clip(arrays, error[:, None], tolerance, math.inf)
            )
            if is_stuck.any():
                return -log_rows, arrays.where(improved, wanted, best_log_v), error + math.inf, used
        if by_group:
            correction = CoarseCorrection(gibbs, parts, columns, b)
        if used > 1:
            newton.learn(log_v - best_log_v, best_step - step)
        if arrays is np and improved.all():
            best, best_log_v, best_step = objective, log_v, step
        else:
            best = arrays.where(improved, objective, best)
            best_log_v = arrays.where(improved, log_v, best_log_v)
            best_step = arrays.where(improved, step, best_step)
            radius = arrays.where(improved, radius, taken / 8)
        radius = clip(arrays, 2 * radius, 0, _LONGEST_LEAP)
        leap = (newton.step(best_step, correction) - best_step) * is_heavy
        length = arrays.amax(abs(leap), -1)[:, None] + 1e-30
        taken = arrays.minimum(length, radius)
        log_v = clip(arrays, best_log_v + best_step + leap * (taken / length), -reach, reach)
    return -log_rows, log_v, error, used


def _is_check(arrays: Any, iteration: int) -> bool:
    return arrays is np or iteration % _GPU_CHECK_INTERVAL == 0
