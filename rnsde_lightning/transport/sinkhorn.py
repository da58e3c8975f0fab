"""Entropic optimal transport for a given cost matrix."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rnsde_lightning.errors import InputError, require_count, require_positive
from rnsde_lightning.tensors import Array, as_tensor
from rnsde_lightning.transport.gibbs import DenseGibbs
from rnsde_lightning.transport.iteration import WEIGHTLESS, Start, solve
from rnsde_lightning.transport.potential import soft_minimum

MAX_ITERATIONS = 10_000


@dataclass(frozen=True)
class SinkhornResult:
    """The plan is π_ij = a_i b_j exp((f_i + g_j − cost_ij)/ε)."""

    f: Tensor
    g: Tensor
    #: OT_ε = min ⟨cost, π⟩ + ε KL(π | a⊗b). Differentiable in the cost and the weights.
    value: Tensor
    #: L1 distance of the plan's column sums from b. Its row sums are a.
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
    warm_start: SinkhornResult | Array | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> SinkhornResult:
    """Solves entropic transport for each matrix of `cost` [..., n, m].

    Args:
        epsilon: The regularisation, in the units of the cost.
        tolerance: The marginal error at which to stop.
        a: Row weights [..., n], uniform by default. They are scaled to sum to 1.
        b: Column weights [..., m], likewise.
        warm_start: The result of a similar problem, or its g.
    """
    require_positive(epsilon=epsilon, tolerance=tolerance)
    require_count(max_iterations=max_iterations)
    cost = as_tensor(cost)
    cost = cost.to(torch.promote_types(cost.dtype, torch.float32))
    if cost.ndim < 2 or cost.numel() == 0:
        raise InputError(f"cost must be a matrix [..., n, m], but its shape is {list(cost.shape)}.")
    if not cost.detach().sum().isfinite():
        raise InputError(
            "cost holds NaN or infinite values. Forbid a pair with a large finite cost."
        )
    *batch, n, m = cost.shape
    a, b = as_weights(a, (*batch, n), cost, "a"), as_weights(b, (*batch, m), cost, "b")
    if isinstance(warm_start, SinkhornResult):
        warm_start = warm_start.g
    start = None
    if warm_start is not None:
        start = Start(as_rows(_fitted(warm_start, b.shape, cost, "warm_start")), epsilon)
    gibbs = DenseGibbs(cost.detach().reshape(-1, n, m))
    solution = solve(gibbs, as_rows(a), as_rows(b), epsilon, tolerance, max_iterations, start)
    g = solution.g.view(b.shape)
    converged = bool(solution.marginal_error.max() <= tolerance)
    f = soft_minimum(cost, g, b, epsilon) if cost.requires_grad else solution.f.view(a.shape)
    if (is_left_out := b < WEIGHTLESS).any():
        g = torch.where(is_left_out, soft_minimum(cost.detach().mT, f, a, epsilon), g)
    value = (a * f).sum(-1) + (b * g).sum(-1)
    error = solution.marginal_error.view(batch)
    return SinkhornResult(f.detach(), g, value, error, converged, solution.iterations)


def as_rows(vectors: Tensor) -> Tensor:
    """[..., n] as the solver takes it: [batch, n], without a graph."""
    return vectors.detach().reshape(-1, vectors.shape[-1])


def as_weights(weights: Array | None, shape: tuple[int, ...], like: Tensor, name: str) -> Tensor:
    if weights is None:
        return like.new_full(shape, 1 / shape[-1])
    weights = _fitted(weights, shape, like, name)
    total = weights.sum(-1, keepdim=True)
    if (weights < 0).any() or (total == 0).any():
        raise InputError(f"The weights {name} must not be negative or all zero.")
    return weights / total


def _fitted(values: Array, shape: tuple[int, ...], like: Tensor, name: str) -> Tensor:
    values = as_tensor(values).to(like)
    if values.ndim == 0 or values.shape != tuple(shape[-values.ndim :]):
        raise InputError(f"{name} must have shape {list(shape)}, not {list(values.shape)}.")
    if not values.isfinite().all():
        raise InputError(f"{name} holds NaN or infinite values.")
    return values.expand(shape)
