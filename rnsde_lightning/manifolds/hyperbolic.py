"""Hyperbolic space."""

from typing import Any

import torch
from torch import Tensor

from rnsde_lightning.errors import require_count
from rnsde_lightning.manifolds.hadamard import Hadamard, in_float64
from rnsde_lightning.registry import register
from rnsde_lightning.tensors import beside

# Added under square roots, so that derivatives at zero are finite.
_TINY = 1e-24


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)


def _minkowski(u: Tensor, v: Tensor) -> Tensor:
    return _dot(u[..., 1:], v[..., 1:]) - u[..., :1] * v[..., :1]


def _length(v: Tensor) -> Tensor:
    return (_minkowski(v, v).clamp_min(0) + _TINY).sqrt()


def _lift(x: Tensor) -> Tensor:
    """The point with the same space-like coordinates."""
    space = x[..., 1:]
    return torch.cat([(1 + _dot(space, space)).sqrt(), space], -1)


def _lift_vector(x: Tensor, u: Tensor) -> Tensor:
    """The tangent vector at the lifted point x with the same space-like coordinates."""
    time = _dot(x[..., 1:], u[..., 1:]) / x[..., :1]
    return torch.cat([time, u[..., 1:].expand(*time.shape[:-1], -1)], -1)


@register
class Hyperbolic(Hadamard):
    """Hyperbolic space of curvature −1, in Lorentz coordinates: x0² − x1² − … = 1 with x0 > 0.

    At a distance r from the origin, formulas that read x0 from float32 lose a factor e^2r of their
    precision. So x0 is always derived from the other coordinates in float64, which loses only e^r.

    Args:
        dim: The dimension. A point has dim + 1 coordinates, the time-like one first.
        placement: What a model measured from its data. See `Hadamard`.

    Example:
        >>> import math, rnsde_lightning as rl
        >>> round(float(rl.Hyperbolic(2).dist([1.0, 0, 0], [math.cosh(5), math.sinh(5), 0])), 9)
        5.0
    """

    name = "Hyperbolic"
    coordinate_unit = "lorentz"
    curvature = 1.0
    _remedy = "Points have Lorentz coordinates, the time-like one first: x0 = √(1 + x1² + …)."

    def __init__(self, dim: int = 2, placement: dict[str, Tensor] | None = None) -> None:
        require_count(dim=dim)
        self.escape_speed = (dim - 1) / 2
        super().__init__(dim, torch.eye(dim + 1)[0], placement)
        self.coordinate_names = tuple(f"x{axis}" for axis in range(dim + 1))

    @property
    def settings(self) -> dict[str, Any]:
        return self._settings(dim=self.dim)

    def _place(self, placement: dict[str, Tensor]) -> None:
        super()._place(placement)
        # The boost that takes the origin to the centre is a symmetric matrix.
        raised = self.centre + torch.eye(self.point_dim)[0]
        signs = torch.tensor([-1.0] + [1.0] * self.dim)
        self._boost = signs.diag() + raised.outer(raised) / raised[0]
        self._inverse_boost = signs[:, None] * self._boost * signs

    @in_float64
    def projx(self, x: Tensor) -> Tensor:
        return _lift(x)

    @in_float64
    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return _lift_vector(_lift(x), u)

    # The frame is that of the centre, carried in parallel along the geodesics from there.
    def _components(self, x: Tensor, u: Tensor) -> Tensor:
        x, to_origin = _lift(x), beside(self._inverse_boost, x).to(x)
        x, u = x @ to_origin, _lift_vector(x, u) @ to_origin
        return u[..., 1:] - u[..., :1] / (1 + x[..., :1]) * x[..., 1:]

    def _vector(self, x: Tensor, components: Tensor) -> Tensor:
        x = _lift(x) @ beside(self._inverse_boost, x).to(x)
        time = _dot(x[..., 1:], components)
        space = components + time / (1 + x[..., :1]) * x[..., 1:]
        return torch.cat([time, space], -1) @ beside(self._boost, x).to(x)

    def _log(self, x: Tensor, y: Tensor) -> Tensor:
        x = _lift(x)
        gap = _lift(y) - x
        half = _length(gap) / 2
        ratio = half.asinh() / (half * (1 + half.square()).sqrt())
        return self._components(x, ratio * (gap - _minkowski(gap, gap) / 2 * x))

    @in_float64
    def flow(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        x = _lift(x)
        v = _lift_vector(x, v)
        length = _length(v)
        cosh, sinh = length.cosh(), length.sinh()
        return _lift(x * cosh + v * (sinh / length)), v * cosh + x * (length * sinh)

    @in_float64
    def transport(self, x: Tensor, v: Tensor, vectors: Tensor) -> Tensor:
        x = _lift(x).unsqueeze(-2)
        v, vectors = _lift_vector(x, v.unsqueeze(-2)), _lift_vector(x, vectors)
        length = _length(v)
        heading = v / length
        turn = 2 * (length / 2).sinh().square() * heading + length.sinh() * x
        return vectors + _minkowski(heading, vectors) * turn

    @in_float64
    def chart_velocity(self, x: Tensor, v: Tensor, velocity: Tensor) -> Tensor:
        (end, arrival), v = self.flow(x, v), self.proju(x, v)
        length, velocity = _length(v), _lift_vector(end, velocity)
        share = _minkowski(arrival, velocity) / length.square()
        return share * v + length / length.sinh() * (velocity - share * arrival)

    @in_float64
    def log_exp_volume(self, x: Tensor, v: Tensor) -> Tensor:
        length = _length(self.proju(x, v))[..., 0]
        return (self.dim - 1) * (length.sinh() / length).log()

    @in_float64
    def cost(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = _lift(x), _lift(y)
        cosh = torch.cat([x[..., :1], -x[..., 1:]], -1) @ y.mT
        return cosh.clamp_min(1 + 1e-15).acosh().square() / (2 * float(self.unit[0]) ** 2)

    def _is_off(self, x: Tensor) -> Tensor:
        return (x[..., 0] / self.projx(x)[..., 0] - 1).abs() > 1e-3
