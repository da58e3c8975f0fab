"""Entropic optimal transport for a given cost matrix."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rnsde_lightning.errors import InputError, require_count, require_positive
from rnsde_lightning.replay import on_host
from rnsde_lightning.tensors import Array, as_tensor
from rnsde_lightning.transport.gibbs import DenseGibbs
from rnsde_lightning.transport.iteration import WEIGHTLESS, Solution, Start, solve
from rnsde_lightning.transport.large_epsilon import Accuracy, accuracy_for
from rnsde_lightning.transport.potential import soft_minimum
from rnsde_lightning.transport.unbalanced import (
    Unbalanced,
    as_penalties,
    solve_unbalanced,
)

MAX_ITERATIONS = 10_000
#: A GPU hands costs of up to this many entries to the host, where short steps are quicker.
MOST_ON_HOST = 2**20


@dataclass(frozen=True)
class SinkhornResult:
    """The plan is π_ij = a_i b_j exp((f_i + g_j − cost_ij)/ε)."""

    #: The potentials of the rows, [..., n], and of the columns, [..., m].
    f: Tensor
    g: Tensor
    #: The minimum that `sinkhorn` defines, [...]. Differentiable in the cost and the weights.
    value: Tensor
    #: L1 distance of the plan's column sums from b, [...]. Its row sums are a. If unbalanced, it is
    #: the distance from their optimal values b exp(−g/ρ), as a share of the plan's mass.
    marginal_error: Tensor
    #: Whether every problem of the batch met the tolerance.
    converged: bool
    iterations: int


def sinkhorn(
    cost: Array,
    epsilon: float = 0.01,
    tolerance: float = 1e-3,
    *,
    a: Array | None = None,
    b: Array | None = None,
    unbalanced: Unbalanced | None = None,
    warm_start: SinkhornResult | Array | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> SinkhornResult:
    """Solves entropic optimal transport, (1)-(4), for each matrix of `cost`.

    OT_ε = min ⟨cost, π⟩ + ε KL(π | a⊗b), over plans π with row sums a and column sums b. With
    `unbalanced`, the sums are free, and ρ₁ KL(row sums | a) + ρ₂ KL(column sums | b) is added.
    KL(p | q) is Σ p log(p/q) − p + q.

    Args:
        cost: [..., n, m]. A large finite cost forbids a pair.
        epsilon: The regularisation ε, in the units of the cost.
        tolerance: The marginal error at which to stop.
        a: Row weights [..., n], by default 1/n each. Unless unbalanced, they are scaled to sum
            to 1.
        b: Column weights [..., m], likewise.
        unbalanced: ρ, or the pair (ρ₁, ρ₂), in the units of the cost. Mass is dropped rather than
            moved at a cost well above ρ₁ + ρ₂. `math.inf` keeps a marginal exact.
        warm_start: The result of a similar problem, or its g.
        max_iterations: The most iterations, after which `converged` is false.

    Returns:
        A `SinkhornResult` with `f`, `g`, `value`, `marginal_error` and `converged`.

    Example:
        >>> import rnsde_lightning as rl
        >>> cost = [[0.0, 9.0], [1.0, 9.0]]  # the second column is an outlier
        >>> round(float(rl.sinkhorn(cost, epsilon=0.01).value), 2)
        4.51
        >>> round(float(rl.sinkhorn(cost, epsilon=0.01, unbalanced=0.1).value), 2)
        0.11
    """
    require_positive(epsilon=epsilon, tolerance=tolerance)
    require_count(max_iterations=max_iterations)
    rho, cost = as_penalties(unbalanced), as_tensor(cost)
    cost = cost.to(torch.promote_types(cost.dtype, torch.float32))
    if cost.ndim < 2 or cost.numel() == 0:
        raise InputError(f"cost must be a matrix [..., n, m], but its shape is {list(cost.shape)}.")
    if not cost.detach().sum().isfinite():
        raise InputError(
            "cost holds NaN or infinite values. Forbid a pair with a large finite cost."
        )
    (*batch, n, m), dtype = cost.shape, cost.dtype
    # One row nearly always shows that ε is below the costs' range, which spares a pass over all.
    accuracy = accuracy_for(cost[..., 0, :], epsilon, tolerance, rho is None)
    if accuracy != Accuracy(epsilon, tolerance, dtype):
        accuracy = accuracy_for(cost.flatten(-2), epsilon, tolerance, rho is None)
    cost = cost.to(accuracy.dtype)
    like = cost if rho is None else cost.new_empty(0, dtype=torch.float64)
    a = as_weights(a, (*batch, n), like, "a", rho is None)
    b = as_weights(b, (*batch, m), like, "b", rho is None)
    if isinstance(warm_start, SinkhornResult):
        warm_start = warm_start.g
    start = None
    if warm_start is not None:
        start = Start(as_rows(_fitted(warm_start, b.shape, cost, "warm_start")), accuracy.epsilon)
    options = accuracy.epsilon, accuracy.tolerance, max_iterations, start
    if rho is None:
        solution, value = _balanced(cost, a, b, *options)
    else:
        solution, value = solve_unbalanced(cost, a, b, rho, *options)
    f, g, error = solution.f.view(a.shape), solution.g.view(b.shape), solution.marginal_error
    f, g, value, error = (part.to(dtype) for part in (f, g, value, error.view(batch)))
    return SinkhornResult(f, g, value, error, bool(error.max() <= tolerance), solution.iterations)


def _balanced(
    cost: Tensor,
    a: Tensor,
    b: Tensor,
    epsilon: float,
    tolerance: float,
    max_iterations: int,
    start: Start | None,
) -> tuple[Solution, Tensor]:
    def solved(costs: Tensor, a: Tensor, b: Tensor, start: Start | None) -> Solution:
        return solve(DenseGibbs(costs), a, b, epsilon, tolerance, max_iterations, start)

    problem = cost.detach().reshape(-1, *cost.shape[-2:]), as_rows(a), as_rows(b), start
    is_sent = cost.is_cuda and cost.numel() <= MOST_ON_HOST
    solution = on_host(solved, *problem) if is_sent else solved(*problem)
    g = solution.g.view(b.shape)
    f = soft_minimum(cost, g, b, epsilon) if cost.requires_grad else solution.f.view(a.shape)
    if (is_left_out := b < WEIGHTLESS).any():
        g = torch.where(is_left_out, soft_minimum(cost.detach().mT, f, a, epsilon), g)
    return solution._replace(f=f.detach(), g=g), (a * f).sum(-1) + (b * g).sum(-1)


def as_rows(vectors: Tensor) -> Tensor:
    """[..., n] as the solver takes it: [batch, n], without a graph."""
    return vectors.detach().reshape(-1, vectors.shape[-1])


def as_weights(
    weights: Array | None, shape: tuple[int, ...], like: Tensor, name: str, normalise: bool = True
) -> Tensor:
    """The caller's weights, checked, in this shape. None gives equal ones that sum to 1."""
    if weights is None:
        return like.new_full(shape, 1 / shape[-1])
    weights = _fitted(weights, shape, like, name)
    total = weights.sum(-1, keepdim=True)
    if (weights < 0).any() or (total == 0).any():
        raise InputError(f"The weights {name} must not be negative or all zero.")
    return weights / total if normalise else weights


def _fitted(values: Array, shape: tuple[int, ...], like: Tensor, name: str) -> Tensor:
    values = as_tensor(values).to(like)
    if values.ndim == 0 or values.shape != tuple(shape[-values.ndim :]):
        raise InputError(f"{name} must have shape {list(shape)}, not {list(values.shape)}.")
    if not values.isfinite().all():
        raise InputError(f"{name} holds NaN or infinite values.")
    return values.expand(shape)
