"""What Euclidean space, hyperbolic space and positive definite matrices share."""

import math
from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import wraps
from typing import Any, Self, TypeVar, cast

import torch
from torch import Generator, Tensor

from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds.base import Manifold
from rnsde_lightning.manifolds.kernel import Kernel
from rnsde_lightning.tensors import Array, as_tensors, beside, normal, seeded, subsample

Method = TypeVar("Method", bound=Callable[..., Any])

_MEAN_POINTS, _MEAN_ITERATIONS = 4096, 20
# The widest noise in flat space, in standard deviations of the data.
_FLAT_MIXING = 4.0
# In negative curvature Brownian motion runs outwards. The widest noise may run this far.
_FARTHEST_ESCAPE = 1.5
# The largest rounding error of float32 points, as a share of the data's standard deviation.
_COARSEST_ROUNDING = 3e-3
# Likewise as a share of the widest noise, after a step that is `_REACH` times as wide.
_COARSEST_ROUNDING_IN_NOISE, _REACH = 0.05, 1.5
# With a larger relative error, a tangent vector's length means nothing.
_LOST = 0.1


def in_float64(method: Method) -> Method:
    """Runs a method of arrays in float64, and gives its results in the precision of the arrays."""

    @wraps(method)
    def wrapped(self: Manifold, *arrays: Array, **options: Any) -> Any:
        tensors = as_tensors(*arrays)
        result = method(self, *(tensor.double() for tensor in tensors), **options)
        if isinstance(result, Tensor):
            return result.to(tensors[0].dtype)
        return tuple(part.to(tensors[0].dtype) for part in result)

    return cast(Method, wrapped)


class Hadamard(Manifold):
    """A manifold of infinite volume and no positive curvature, so that exp is one-to-one.

    It has no uniform law and no length of its own. A model works on a copy, from `around`, that has
    both from the data: `reference` is a wrapped normal law about the `centre`, and `embed` gives
    normal coordinates there. So networks see the same numbers wherever the data lies.

    A subclass gives an orthonormal frame that is smooth everywhere, as `_components` and `_vector`,
    and also `_log`, `flow`, `transport`, `chart_velocity`, `log_exp_volume`, `projx` and `proju`.

    Args:
        dim: The dimension.
        origin: The first centre, [point_dim].
        placement: The `centre`, `spread`, `unit` and `widest` of a copy, as a checkpoint has them.
    """

    volume = math.inf
    is_compact, has_logmap = False, True
    #: Minus the lowest sectional curvature.
    curvature = 0.0
    #: How fast Brownian motion runs outwards in the long run, in lengths per unit of variance.
    escape_speed = 0.0

    #: A point, [point_dim].
    centre: Tensor
    #: The standard deviations of the reference law along the frame at the centre, [dim].
    spread: Tensor
    #: The lengths along the frame that count as 1, [dim]. Volume, and so density, ignores them.
    unit: Tensor
    #: `mixing_scale`, as a tensor of one number.
    widest: Tensor

    def __init__(self, dim: int, origin: Tensor, placement: dict[str, Tensor] | None) -> None:
        super().__init__()
        self.dim, self.noise_dim, self.point_dim = dim, dim, len(origin)
        ones = torch.ones(dim, dtype=torch.float64)
        self.centre, self.spread, self.unit, self.widest = origin.double(), ones, ones, ones[0]
        self._placement: dict[str, Tensor] = {}
        self._unplaced = {name: vars(self)[name] for name in ("centre", "spread", "unit", "widest")}
        self._place(placement or {})

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """`_settings` of the constructor's other arguments. A checkpoint needs the placement."""

    @abstractmethod
    def _components(self, x: Tensor, u: Tensor) -> Tensor:
        """Tangent vectors along the frame, [..., dim]. It, `_vector` and `_log` get float64."""

    @abstractmethod
    def _vector(self, x: Tensor, components: Tensor) -> Tensor:
        """The inverse of `_components`."""

    @abstractmethod
    def _log(self, x: Tensor, y: Tensor) -> Tensor:
        """The `_components` of log_x(y)."""

    def around(self, points: Tensor) -> Self:
        """A copy with the same metric, whose centre and reference law follow these points.

        Args:
            points: [n, point_dim]. Their Fréchet mean becomes the centre.
        """
        x = self.projx(subsample(points.detach().cpu(), _MEAN_POINTS, seeded(0)).double())
        centre = x[0]
        for _ in range(_MEAN_ITERATIONS):
            logs = self._log(centre, x)
            # The Hessian of d²/2 grows as d coth d, and a longer step would overshoot.
            hessian = (1 + self.curvature * logs.square().sum(-1).mean()).sqrt()
            centre = self.expmap(centre, self._vector(centre, logs.mean(0) / hessian))
        moved = self._with(centre=centre, unit=torch.ones_like(self.unit))
        logs = moved.embed(points.detach().cpu().double())
        spread = logs.square().mean(0).sqrt()
        if self.curvature:
            # No direction of a curved space is special.
            spread = spread.square().mean().sqrt().expand(self.dim).clone()
        moved._require_resolved(x, spread)
        widest = moved._widest(logs)
        # Rounding grows exponentially outwards, and the noise must stay where it is small.
        steps = moved.tangent(x, _REACH * normal((len(x), self.dim), x, seeded(1)))
        while widest > spread.max() / 2:
            rounding = moved._rounding(moved.expmap(x, widest * steps)).norm(dim=-1)
            if rounding.quantile(0.99) < _COARSEST_ROUNDING_IN_NOISE * widest:
                break
            widest = 0.8 * widest
        return moved._with(spread=spread, widest=widest)

    def in_units(self, unit: Tensor | float, points: Tensor | None = None) -> Self:
        """A copy whose metric counts `unit` as 1. Points and volume stay as they are.

        Args:
            unit: A length, or in flat space one for each axis.
            points: If the axes are scaled unevenly, the data that `mixing_scale` follows.
        """
        unit = torch.as_tensor(unit).double().expand(self.dim).clone()
        scaled = self._with(unit=unit, widest=self.widest * (self.unit / unit).max())
        if points is None:
            return scaled
        return scaled._with(widest=scaled._widest(scaled.embed(points.detach().cpu().double())))

    @property
    def as_given(self) -> Self:
        given = self._with(**self._unplaced)
        given._placement = {}
        return given

    def _widest(self, embedded: Tensor) -> Tensor:
        deviation = torch.linalg.matrix_norm(embedded, 2) / math.sqrt(len(embedded))
        if not self.escape_speed:
            return _FLAT_MIXING * deviation
        # Noise beyond the radius of curvature makes more room than it mixes, so it stops there or
        # at the data's own size.
        radius = 1 / float(self.unit[0])
        farthest = radius * math.sqrt(_FARTHEST_ESCAPE / self.escape_speed)
        return deviation.clamp_min(radius).minimum(_FLAT_MIXING * deviation).clamp_max(farthest)

    def is_resolved(self, x: Tensor) -> Tensor:
        if not self.curvature:
            return super().is_resolved(x)
        return self._rounding(x.detach().double()).norm(dim=-1) < _LOST

    def _rounding(self, x: Tensor) -> Tensor:
        """The `_components` of typical errors of float32 at the points x."""
        error = (
            x * normal(x.shape, x, seeded(0, device=x.device)) * torch.finfo(torch.float32).eps / 4
        )
        return self._components(x, self.proju(x, error))

    def _require_resolved(self, x: Tensor, spread: Tensor) -> None:
        rounding = self._rounding(x).square().mean(0).sqrt()
        if not (rounding < _COARSEST_ROUNDING * spread).all():
            worst = (rounding / spread).nan_to_num(math.inf).argmax()
            raise InputError(
                f"The points on {self!r} vary by {spread[worst]:.2g} along axis {worst + 1}, and "
                f"float32 rounds them by {rounding[worst]:.2g} there. Leave out a coordinate that "
                "is constant, or move the points towards the origin, which keeps their density."
            )

    def _with(self, **placement: Tensor) -> Self:
        changed = copy(self)
        changed._place(placement)
        return changed

    def _place(self, placement: dict[str, Tensor]) -> None:
        self._placement = self._placement | placement
        self.__dict__.update(placement)
        self.mixing_scale = float(self.widest)
        # As on a sphere with as much curvature.
        ricci = (2 * self.escape_speed + self.curvature) * float(self.unit[0]) ** 2
        self.flat_scale = 0.4 / math.sqrt(ricci) if ricci else math.inf

    def _settings(self, **sizes: int) -> dict[str, Any]:
        return sizes | ({"placement": self._placement} if self._placement else {})

    @property
    def kernel(self) -> Kernel:
        return _NormalKernel(self)

    @in_float64
    def embed(self, x: Tensor) -> Tensor:
        """Normal coordinates at the centre. Where there is curvature, they shorten distances."""
        return self._log(beside(self.centre, x).to(x), x) / beside(self.unit, x).to(x)

    @in_float64
    def from_embedded(self, embedded: Tensor) -> Tensor:
        """The inverse of `embed`."""
        centre = beside(self.centre, embedded).to(embedded)
        return self.expmap(centre, self.tangent(centre, embedded))

    @in_float64
    def log_embedded_volume(self, embedded: Tensor) -> Tensor:
        """The log of the manifold's volume per unit of volume of `embed`, [...]."""
        centre = beside(self.centre, embedded).to(embedded)
        return self.log_exp_volume(centre, self.tangent(centre, embedded)) + self.unit.log().sum()

    def _uniform(self, count: int, generator: Generator | None, like: Tensor) -> Tensor:
        noise = normal((count, self.dim), like, generator)
        return self.from_embedded(noise * self._deviation(like))

    @in_float64
    def log_reference(self, x: Tensor) -> Tensor:
        embedded, deviation = self.embed(x), self._deviation(x)
        log_normal = -(embedded / deviation).square() / 2 - (deviation * math.tau**0.5).log()
        return log_normal.sum(-1) - self.log_embedded_volume(embedded)

    def _deviation(self, like: Tensor) -> Tensor:
        return (beside(self.spread, like) / beside(self.unit, like)).to(like)

    @in_float64
    def tangent(self, x: Tensor, raw: Tensor) -> Tensor:
        return self._vector(x, raw * beside(self.unit, x).to(x))

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        first = self._in_frame(x, u)
        return (first * (first if v is None else self._in_frame(x, v))).sum(-1, keepdim=keepdim)

    @in_float64
    def _in_frame(self, x: Tensor, u: Tensor) -> Tensor:
        return self._components(x, u) / beside(self.unit, x).to(x)

    def frame(self, x: Tensor) -> Tensor:
        return self.tangent(x.unsqueeze(-2), torch.eye(self.dim, dtype=x.dtype, device=x.device))

    @in_float64
    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return self.tangent(x, (self.frame(x) * u.unsqueeze(-2)).sum(-1))

    @in_float64
    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self._vector(x, self._log(x, y))

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self.transport(x, self.logmap(x, y), v.unsqueeze(-2)).squeeze(-2)

    @in_float64
    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        return (self._log(x, y) / beside(self.unit, x).to(x)).norm(dim=-1, keepdim=keepdim)

    def __repr__(self) -> str:
        shown = (f"{k}={v}" for k, v in self.settings.items() if k != "placement")
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True)
class _NormalKernel(Kernel):
    """A Gaussian in the normal coordinates."""

    manifold: Hadamard

    def embed(self, x: Tensor) -> Tensor:
        return self.manifold.embed(x)

    def log_normaliser(self, bandwidth: float) -> float:
        return self.manifold.dim * math.log(bandwidth * math.tau**0.5)

    def log_volume(self, x: Tensor) -> Tensor:
        return self.manifold.log_embedded_volume(self.embed(x))

    def sample(self, centres: Tensor, bandwidth: float, generator: Generator) -> Tensor:
        embedded = self.embed(centres)
        moved = embedded + bandwidth * normal(embedded.shape, embedded, generator)
        return self.manifold.from_embedded(moved)
