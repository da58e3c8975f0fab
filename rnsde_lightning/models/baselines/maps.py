"""Jacobians and inverses of a manifold's smooth maps onto itself, in float64."""

from collections.abc import Callable

import torch
from torch import Tensor

from rnsde_lightning.errors import NumericalError
from rnsde_lightning.manifolds import Manifold

Map = Callable[[Tensor], Tensor]

# Differences take one batched call, where automatic differentiation would nest three deep.
_NUDGE = 1e-7
_TOLERANCE = 1e-6
_MOST_ITERATIONS = 150
_LONGEST_STEP = 0.5
_MOST_UNSOLVED = 0.002


def linearise(manifold: Manifold, function: Map, x: Tensor) -> tuple[Tensor, Tensor]:
    """The images of x [n, point_dim], and the Jacobians [n, dim, dim] between `manifold.frame`s."""
    nudged = manifold.expmap(x, _NUDGE * manifold.frame(x).movedim(-2, 0))
    images = function(torch.cat([x[None], nudged]).flatten(0, 1)).view(-1, *x.shape)
    y = images[0]
    columns = manifold.logmap(y, images[1:]).movedim(0, -2) / _NUDGE
    return y, manifold.inner(y[:, None, None], manifold.frame(y)[:, :, None], columns[:, None])


def log_determinant(jacobian: Tensor) -> Tensor:
    # Where the map is flatter than differences resolve, they are exactly zero.
    floor = 1e-12 * torch.eye(jacobian.shape[-1], dtype=jacobian.dtype, device=jacobian.device)
    return torch.linalg.slogdet(jacobian + floor).logabsdet


def invert(manifold: Manifold, function: Map, y: Tensor) -> Tensor:
    """The x with function(x) = y, by Newton's method with a trust radius for each point."""

    def newton(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        image, jacobian = linearise(manifold, function, x)
        error = manifold.inner(
            image[:, None], manifold.frame(image), manifold.logmap(image, y)[:, None]
        )
        step = torch.linalg.solve_ex(jacobian, error).result.nan_to_num(0, 0, 0)
        return error.norm(dim=-1), step

    x, radius = y.clone(), torch.full_like(y[:, :1], _LONGEST_STEP)
    error, step = newton(x, y)
    for _ in range(_MOST_ITERATIONS):
        (rows,) = (error > _TOLERANCE).nonzero(as_tuple=True)
        if not len(rows):
            break
        length = step[rows].norm(dim=-1, keepdim=True) + 1e-300
        taken = length.minimum(radius[rows])
        move = (manifold.frame(x[rows]) * (step[rows] * taken / length)[..., None]).sum(-2)
        trial = manifold.expmap(x[rows], move)
        new_error, new_step = newton(trial, y[rows])
        is_better = new_error < error[rows]
        radius[rows] = (taken * torch.where(is_better, 2, 0.3)[:, None]).clamp_max(_LONGEST_STEP)
        for held, new in ((x, trial), (error, new_error), (step, new_step)):
            held[rows[is_better]] = new[is_better]
    if (unsolved := int((~(error < 1e3 * _TOLERANCE)).sum())) > 1 + _MOST_UNSOLVED * len(y):
        raise NumericalError(f"The flow has no inverse at {unsolved} of {len(y)} points.")
    return x
