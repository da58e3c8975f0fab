"""Metric, Christoffel symbols and Laplace-Beltrami operator of a surface, from its embedding."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rnsde_lightning.tensors import constant

# Central differences in float64 are good to about 1e-8 at this step. They cost one batched call,
# where nested automatic differentiation costs ten times more in the solver's loop.
_STEP = 2e-4
_OFFSETS = (0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1)
_WEIGHTS = (
    (0, 0.5, -0.5, 0, 0, 0, 0),
    (0, 0, 0, 0.5, -0.5, 0, 0),
    (-2, 1, 1, 0, 0, 0, 0),
    (1, -0.5, -0.5, -0.5, -0.5, 0.5, 0.5),
    (1, -0.5, -0.5, -0.5, -0.5, 0.5, 0.5),
    (-2, 0, 0, 1, 1, 0, 0),
)


class LocalGeometry(NamedTuple):
    """The geometry at coordinates q [..., d]."""

    #: Derivatives of an isometric embedding, [..., d, ambient].
    jacobian: Tensor
    #: g_ij, [..., d, d].
    metric: Tensor
    #: g^ij, [..., d, d].
    cometric: Tensor
    #: Γ^i_jk of (58), [..., d, d, d].
    christoffel: Tensor

    @property
    def ito_drift(self) -> Tensor:
        """−½ g^jk Γ^i_jk: the drift in the chart of Brownian motion with β = 1, as in (44)."""
        return -(self.christoffel * self.cometric.unsqueeze(-3)).sum((-1, -2)) / 2

    @property
    def log_volume(self) -> Tensor:
        """log √det g."""
        return torch.linalg.slogdet(self.metric).logabsdet / 2


def derivatives(function: Callable[[Tensor], Tensor], q: Tensor) -> tuple[Tensor, Tensor]:
    """First [..., 2, k] and second [..., 2, 2, k] derivatives, in float64, of a map to [..., k]."""
    q = q.double()
    offsets = constant(_OFFSETS, q).view(-1, *[1] * (q.ndim - 1), 2)
    differences = torch.tensordot(constant(_WEIGHTS, q), function(q + _STEP * offsets), 1)
    first, second = differences.movedim(0, -2).split([2, 4], -2)
    return first / _STEP, second.unflatten(-2, (2, 2)) / _STEP**2


def derive_geometry(jacobian: Tensor, hessian: Tensor) -> LocalGeometry:
    """From the derivatives of an embedding φ: g_ij = ∂_iφ·∂_jφ, and (58) is g^ie ∂_eφ·∂_jkφ."""
    metric = jacobian @ jacobian.mT
    a, b, _, c = metric.flatten(-2).unbind(-1)
    cometric = (torch.stack([c, -b, -b, a], -1) / (a * c - b * b)[..., None]).unflatten(-1, (2, 2))
    christoffel = (cometric @ jacobian @ hessian.flatten(-3, -2).mT).unflatten(-1, (2, 2))
    return LocalGeometry(jacobian, metric, cometric, christoffel)


def laplacian(function: Callable[[Tensor], Tensor], q: Tensor, geometry: LocalGeometry) -> Tensor:
    """Δf = g^ij ∂_ij f − g^jk Γ^i_jk ∂_i f, which is (16) corrected. f maps [..., 2] to [...]."""
    gradient, hessian = derivatives(lambda near: function(near).unsqueeze(-1), q)
    second_order = (geometry.cometric * hessian.squeeze(-1)).sum((-1, -2))
    return (second_order + 2 * (geometry.ito_drift * gradient.squeeze(-1)).sum(-1)).to(q.dtype)


def gaussian_curvature(jacobian: Tensor, hessian: Tensor) -> Tensor:
    """From the derivatives of an embedding in three dimensions."""
    normal = torch.linalg.cross(jacobian[..., 0, :], jacobian[..., 1, :])
    return (hessian * normal[..., None, None, :]).sum(-1).det() / normal.square().sum(-1).square()
