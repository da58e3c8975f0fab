"""Entropic transport between clouds of points on a manifold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from rnsde_lightning.errors import InputError, NumericalError, require_count, require_positive
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.replay import on_host
from rnsde_lightning.tensors import Array, as_tensors
from rnsde_lightning.transport.gibbs import DenseGibbs, Gibbs
from rnsde_lightning.transport.groups import Groups
from rnsde_lightning.transport.iteration import (
    COARSE_TOLERANCE,
    WEIGHTLESS,
    Start,
    solve,
    solve_symmetric,
)
from rnsde_lightning.transport.large_epsilon import Accuracy, accuracy_for
from rnsde_lightning.transport.merging import Side, merged, sampled_marginal
from rnsde_lightning.transport.potential import Potential, each_problem, fits_whole, soft_minimum
from rnsde_lightning.transport.sinkhorn import (
    MAX_ITERATIONS,
    MOST_ON_HOST,
    as_rows,
    as_weights,
    sinkhorn,
)
from rnsde_lightning.transport.tiles import TiledGibbs
from rnsde_lightning.transport.unbalanced import as_penalties

# The share of the tolerance that may go to entries left out of a large kernel.
_TRUNCATION = 0.1
# A large problem starts from one with this many times fewer points.
_THINNING = 8
# The least ε of that problem, in units of the mean d² by which thinning moved the points.
_BLUR = 2.0
# Merging in cells of side h errs by about h²/ε. This is the first h, in units of √(ε tolerance).
_FIRST_CELL = 5.0
# The share of the pairs that merging may leave, and that of the tolerance which their solve takes.
_WORTH_MERGING, _MERGED_SHARE = 0.3, 0.4
_MOST_MERGINGS = 3
_MOST_UNBALANCED_POINTS = 10_000
#: x, y, their weights, and whether y is x.
_Problem = tuple[Tensor, Tensor, Tensor, Tensor, bool]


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
        """The potential on x's side of OT_ε(x, y), and its values at x."""
        return self._solve(x, y, a, b, is_own=False)

    def divergence(self, x: Tensor, y: Tensor, a: Tensor, b: Tensor, debias: bool) -> Divergence:
        """The Sinkhorn divergence, or without `debias` OT_ε, for weights that sum to 1."""
        owns = [(x, x.detach(), a, a, True), (y, y.detach(), b, b, True)]
        (across, f), *solved = self._solve_all([(x, y, a, b, False), *owns * debias])
        value = (a * f).sum(-1) + (b * across.dual).sum(-1)
        if not debias:
            return Divergence(value, across)
        for weights, (own, f) in zip((a, b), solved, strict=True):
            # Half of OT_ε(x, x). Averaging f with its transform makes the error of second order.
            value = value - (weights * (f + (own.dual - f.detach()) / 2)).sum(-1)
        return Divergence(value, lambda points: across(points) - solved[0][0](points))

    def _solve_all(self, problems: list[_Problem]) -> list[tuple[Potential, Tensor]]:
        """Small problems go to the host together, so that a GPU is waited for only once."""
        x, y, *_ = problems[0]
        if x.is_cpu or x.ndim > 2 or max(len(x), len(y)) ** 2 > MOST_ON_HOST:
            return [self._solve(*problem) for problem in problems]
        duals = on_host(lambda *copies: [self._solve(*each)[0].dual for each in copies], *problems)
        potentials = [
            Potential(self.manifold, y, g, b.detach(), self.epsilon)
            for (_, y, _, b, _), g in zip(problems, duals, strict=True)
        ]
        return [(each, each(x)) for each, (x, *_) in zip(potentials, problems, strict=True)]

    def _solve(
        self, x: Tensor, y: Tensor, a: Tensor, b: Tensor, is_own: bool
    ) -> tuple[Potential, Tensor]:
        if fits_whole(x, y):
            cost = self.manifold.cost(x, y)
            gibbs = DenseGibbs(cost.detach().reshape(-1, *cost.shape[-2:]))
            start = Start(torch.zeros_like(as_rows(b)), self.epsilon) if self.are_close else None
            f, g = self._iterate(gibbs, a, b, is_own, start)
            if cost.requires_grad:
                f = soft_minimum(cost, g.view(b.shape), b, self.epsilon)
        else:
            solved = [self._solve_large(is_own, *problem) for problem in each_problem(x, y, a, b)]
            f, g = (torch.stack(parts) for parts in zip(*solved, strict=True))
        f, g = f.view(a.shape), g.view(b.shape)
        if (is_left_out := b < WEIGHTLESS).any():
            back = Potential(self.manifold, x.detach(), f.detach(), a.detach(), self.epsilon)
            g = torch.where(is_left_out, back(y.detach()), g)
            f = torch.where(is_left_out, g, f) if is_own else f
        return Potential(self.manifold, y, g, b.detach(), self.epsilon), f

    def _solve_large(
        self, is_own: bool, x: Tensor, y: Tensor, a: Tensor, b: Tensor
    ) -> tuple[Tensor, Tensor]:
        """f and g from merged clouds if they meet the tolerance, or else from all the pairs."""
        plain, start = (x.detach(), y.detach(), a.detach(), b.detach()), None
        cells = [_FIRST_CELL * math.sqrt(self.epsilon * min(self.tolerance, COARSE_TOLERANCE))] * 2
        for attempt in range(_MOST_MERGINGS):
            if not (potentials := self._solve_merged(*plain, is_own, cells)):
                if attempt:
                    break
                # Larger cells may do for smooth clouds, and are a good start for others.
                cells = [2 * cell for cell in cells]
                continue
            f = potentials[0](x)
            g = f.detach() if is_own else potentials[1](y)
            errors, excess = self._sampled_errors(*[Side(x, f, a), Side(y, g, b)][: 2 - is_own])
            if all(error <= self.tolerance for error in errors):
                return f, g - excess
            # The error at each cloud comes from merging the other, and falls as its cells' area.
            shares = [self.tolerance / 2 / max(self.tolerance / 2, error) for error in errors]
            cells = [cells[0] * shares[-1] ** 0.5, cells[1] * shares[0] ** 0.5]
            start = Start(g.detach()[None], self.epsilon)
        start = start or self._start_thinned(*plain, is_own)
        gibbs = TiledGibbs(self.manifold, x, y, b, _TRUNCATION * min(self.tolerance, 1e-3))
        f, g = self._iterate(gibbs, a, b, is_own, start)
        return gibbs.differentiable(x, y, f[0], g[0]), g[0]

    def _solve_merged(
        self, x: Tensor, y: Tensor, a: Tensor, b: Tensor, is_own: bool, cells: list[float]
    ) -> tuple[Potential, Potential] | None:
        """The potentials on x's side and on y's, if merging in such cells saves most pairs."""
        few_x, few_a = cloud = merged(self.manifold, x, a, cells[0])
        few_y, few_b = cloud if is_own else merged(self.manifold, y, b, cells[1])
        if len(few_x) * len(few_y) > _WORTH_MERGING * len(x) * len(y):
            return None
        coarse = replace(self, tolerance=_MERGED_SHARE * self.tolerance, strict=False)
        potential, f = coarse._solve(few_x, few_y, few_a, few_b, is_own)
        return potential, Potential(self.manifold, few_x, f, few_a, self.epsilon)

    @torch.no_grad()
    def _sampled_errors(self, *sides: Side) -> tuple[list[float], Tensor]:
        """The marginal error at each side, once the potentials have lost a common excess.

        One side stands for a cloud against itself.
        """
        pairs = zip(sides, reversed(sides), strict=True)
        masses = torch.stack([sampled_marginal(self.manifold, *two, self.epsilon) for two in pairs])
        total = masses.mean()
        return (masses / total - 1).abs().mean(1).tolist(), self.epsilon * total.log()

    def _start_thinned(
        self, x: Tensor, y: Tensor, a: Tensor, b: Tensor, is_own: bool
    ) -> Start | None:
        """Solves for fewer points, at an ε that is too large to tell them from the clouds."""
        count = math.ceil(max(len(x), len(y)) / _THINNING)
        few_x, few_a, shift_x = thinned = self._thinned(x, a, count)
        few_y, few_b, shift_y = thinned if is_own else self._thinned(y, b, count)
        epsilon = max(self.epsilon, _BLUR * (shift_x + shift_y))
        if is_own and epsilon > self.epsilon:
            return None
        coarse = replace(self, epsilon=epsilon, strict=False)
        return Start(coarse._solve(few_y, few_x, few_b, few_a, is_own)[0](y)[None], epsilon)

    def _thinned(self, x: Tensor, a: Tensor, count: int) -> tuple[Tensor, Tensor, float]:
        """About `count` of the points, the weights that they stand for, and the mean d² moved."""
        if len(x) <= count:
            return x, a, 0.0
        embedded = self.manifold.embed(x)
        groups = Groups.of(embedded, count)
        chosen = groups.representatives(embedded, a)
        shift = a @ (embedded - embedded[chosen[groups.labels]]).square().sum(-1)
        return x[chosen], groups.totals(a), float(shift)

    def _iterate(
        self, gibbs: Gibbs, a: Tensor, b: Tensor, is_own: bool, start: Start | None
    ) -> tuple[Tensor, Tensor]:
        options = self.epsilon, self.tolerance, self.max_iterations, start
        if is_own:
            solution = solve_symmetric(gibbs, as_rows(a), *options)
        else:
            solution = solve(gibbs, as_rows(a), as_rows(b), *options)
        if self.strict:
            _require_converged(solution.marginal_error, self.tolerance, solution.iterations)
        return solution.f, solution.g


def as_clouds(
    manifold: Manifold,
    x: Array,
    y: Array,
    epsilon: float,
    tolerance: float,
    is_balanced: bool = True,
) -> tuple[Tensor, Tensor, Accuracy]:
    """Checked clouds with one batch shape, and the accuracy that their size calls for."""
    require_positive(epsilon=epsilon, tolerance=tolerance)
    x, y = (manifold.as_points(cloud) for cloud in as_tensors(x, y))
    if min(x.ndim, y.ndim) < 2 or 0 in (x.numel(), y.numel()):
        raise InputError(f"Each cloud must have shape [..., n, {manifold.point_dim}] with n > 0.")
    try:
        batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except RuntimeError as error:
        raise InputError(
            f"The clouds' leading dimensions must match: {list(x.shape)} and {list(y.shape)}."
        ) from error
    x, y = x.expand(*batch, -1, -1), y.expand(*batch, -1, -1)
    # By the triangle inequality, no cost exceeds four times the largest from one point.
    both = torch.cat([x.detach(), y.detach()], -2)
    costs = manifold.cost(both[..., :1, :], both)[..., 0, :]
    return x, y, accuracy_for(costs, epsilon, tolerance, is_balanced)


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
    unbalanced: float | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> Tensor:
    """S_ε = OT_ε(x, y) − ½ OT_ε(x, x) − ½ OT_ε(y, y), with OT_ε as in `sinkhorn` for the cost d²/2.

    It is 0 for equal clouds. On a curved or closed manifold it can be negative once √ε nears the
    manifold's size, because exp(−d²/2ε) is then not a positive definite kernel.

    Args:
        manifold: Where the points lie.
        x: Points [..., n, point_dim]. If balanced, memory is bounded at any n and m.
        y: Points [..., m, point_dim].
        epsilon: The regularisation ε, in squared lengths.
        tolerance: The marginal error at which to stop. Where large clouds are dense enough to
            be merged, it is measured at 512 points of each.
        a: Weights of x, [..., n], as for `sinkhorn`.
        b: Weights of y, [..., m].
        debias: With this off, the result is OT_ε(x, y).
        unbalanced: The penalty ρ on both marginals, as for `sinkhorn`. S_ε then gains the term
            ε (Σa − Σb)² / 2. The costs are held whole, so each cloud may have 10,000 points.
        max_iterations: The most iterations of each solve.

    Returns:
        [...], differentiable in x, y, a and b.

    Raises:
        NumericalError: If a solve does not reach `tolerance`.

    Example:
        >>> import rnsde_lightning as rl
        >>> x, y = [[0.0, 0.0], [1.0, 0.0]], [[0.0, 0.5], [1.0, 0.5]]
        >>> round(float(rl.sinkhorn_divergence(rl.FlatTorus(), x, y)), 3)  # 0.5² / 2
        0.125
    """
    rho = as_penalties(unbalanced)
    x, y, accuracy = as_clouds(manifold, x, y, epsilon, tolerance, rho is None)
    dtype, x, y = x.dtype, x.to(accuracy.dtype), y.to(accuracy.dtype)
    like = x if rho is None else x.new_empty(0, dtype=torch.float64)
    a = as_weights(a, x.shape[:-1], like, "a", rho is None)
    b = as_weights(b, y.shape[:-1], like, "b", rho is None)
    if rho is None:
        transport = Transport(manifold, accuracy.epsilon, accuracy.tolerance, max_iterations)
        return transport.divergence(x, y, a, b, debias).value.to(dtype)
    if debias and rho.rows != rho.columns:
        raise InputError("The divergence is symmetric, so unbalanced must be one number.")
    if (count := max(x.shape[-2], y.shape[-2])) > _MOST_UNBALANCED_POINTS:
        raise InputError(
            f"An unbalanced cloud may have {_MOST_UNBALANCED_POINTS:,} points, but one has "
            f"{count:,}. Take a sample of it."
        )

    def value(x: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
        cost = manifold.cost(x, y)
        result = sinkhorn(
            cost, epsilon, tolerance, a=a, b=b, unbalanced=rho, max_iterations=max_iterations
        )
        _require_converged(result.marginal_error, tolerance, result.iterations)
        return result.value

    total = value(x, y, a, b)
    if debias:
        own = value(x, x, a, a) + value(y, y, b, b)
        total = total - own / 2 + epsilon / 2 * (a.sum(-1) - b.sum(-1)).square()
    return total.to(dtype)


def _require_converged(error: Tensor, tolerance: float, iterations: int) -> None:
    if not error.max() <= tolerance:
        raise NumericalError(
            f"Sinkhorn stopped at a marginal error of {error.max():.2g} after {iterations} "
            "iterations. Raise epsilon, tolerance or max_iterations, or pass float64 points."
        )
