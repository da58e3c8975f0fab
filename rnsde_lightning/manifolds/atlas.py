"""Local coordinates: which chart serves a point, and the maps in and out of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from rnsde_lightning.manifolds.calculus import LocalGeometry, derivatives, derive_geometry
from rnsde_lightning.tensors import beside

_TABLE_SIZE = 257


def wrap(angles: Tensor) -> Tensor:
    """Into [−π, π], leaving angles that are already there untouched."""
    return angles.sub((angles.detach() / math.tau).round(), alpha=math.tau)


class Atlas(ABC):
    """Charts whose coordinates q [..., dim] all have period 2π.

    `chart` is a boolean tensor [..., 1] that picks the second chart over the first.
    """

    #: Lower and upper ends, for each coordinate, of the box that covers the manifold once.
    bounds: tuple[tuple[float, float], ...]
    #: Whether each coordinate's two ends meet. The others end in a pole.
    periodic: tuple[bool, ...]

    def __init__(self, embed: Callable[[Tensor], Tensor], orthogonal: bool = True) -> None:
        self.embed = embed
        #: Whether the metric is diagonal.
        self.orthogonal = orthogonal
        self._table: Tensor | None = None

    def first_chart(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x[..., :1], dtype=torch.bool)

    def best_chart(self, x: Tensor) -> Tensor:
        """A chart that is regular around each point."""
        return self.first_chart(x)

    @abstractmethod
    def coordinates(self, x: Tensor, chart: Tensor) -> Tensor: ...

    @abstractmethod
    def point(self, q: Tensor, chart: Tensor) -> Tensor: ...

    @abstractmethod
    def basis(self, q: Tensor, chart: Tensor) -> Tensor:
        """The tangent vectors ∂x/∂q_i, as mutually perpendicular rows [..., dim, point_dim]."""

    def domain_christoffel(self, q: Tensor) -> Tensor | float:
        """Γ^i_jk of the flat or round metric that the points themselves carry."""
        return 0.0

    def aliases(self, q: Tensor) -> Tensor:
        """All coordinates of the same point, up to whole periods: [k, ..., dim]."""
        return q[None]

    def components(self, q: Tensor, chart: Tensor, v: Tensor) -> Tensor:
        """A tangent vector in the coordinate basis."""
        basis = self.basis(q, chart)
        return (basis * v.unsqueeze(-2)).sum(-1) / basis.square().sum(-1)

    def vector(self, q: Tensor, chart: Tensor, components: Tensor) -> Tensor:
        """The inverse of `components`."""
        return (self.basis(q, chart) * components.unsqueeze(-1)).sum(-2)

    def grid(self, shape: Sequence[int]) -> Tensor:
        """The coordinates [*shape, dim] of the centres of equal cells over `bounds`, in float64."""
        axes = [
            low + (high - low) * (torch.arange(count, dtype=torch.float64) + 0.5) / count
            for (low, high), count in zip(self.bounds, shape, strict=True)
        ]
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)

    def grid_shape(self, cells: int) -> tuple[int, int]:
        """The shape of a 2-D grid of about this many cells, square in the coordinates."""
        height, width = (high - low for low, high in self.bounds)
        rows = round(math.sqrt(cells * height / width))
        return rows, round(rows * width / height)

    def derivatives(self, q: Tensor, chart: Tensor) -> tuple[Tensor, Tensor]:
        """The first and second derivatives of the embedding."""
        if self._table is None:
            return derivatives(lambda near: self.embed(self.point(near, chart)), q)
        first, second = self._look_up(q, chart, 6).split([2, 4], -2)
        return first, second.unflatten(-2, (2, 2))

    def jacobian(self, q: Tensor, chart: Tensor) -> Tensor:
        """The first derivatives alone, [..., 2, ambient]."""
        first = self.derivatives(q, chart)[0] if self._table is None else self._look_up(q, chart, 2)
        return first.to(q.dtype)

    def _look_up(self, q: Tensor, chart: Tensor, rows: int) -> Tensor:
        """The first `rows` of the table's six derivatives."""
        assert self._table is not None
        table = beside(self._table, q)[:, : self._table.shape[1] // 6 * rows]
        # The two charts' tables are stacked, and the whole spans −1 to 1 each way.
        across, down = (wrap(q).float() / math.pi).split(1, -1)
        down = (down + 1) * (_TABLE_SIZE - 1) / 2 + chart * _TABLE_SIZE
        where = torch.cat([across, down / (_TABLE_SIZE - 0.5) - 1], -1).view(1, 1, -1, 2)
        found = grid_sample(table, where, padding_mode="border", align_corners=True)
        return found[0, :, 0].T.reshape(*q.shape[:-1], rows, table.shape[1] // rows)

    def geometry(self, q: Tensor, chart: Tensor) -> LocalGeometry:
        return derive_geometry(*(part.to(q.dtype) for part in self.derivatives(q, chart)))

    def tabulate(self) -> None:
        """From now on, interpolates the derivatives from a table: quicker, and good to 1e-4."""
        axis = torch.linspace(-math.pi, math.pi, _TABLE_SIZE, dtype=torch.float64)
        q = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)
        parts = (self.derivatives(q, torch.tensor([chart])) for chart in (False, True))
        charts = [torch.cat([first, second.flatten(-3, -2)], -2) for first, second in parts]
        self._table = torch.cat(charts).flatten(-2).permute(2, 0, 1)[None].float().contiguous()


class AngleAtlas(Atlas):
    """The single chart of a torus, whose points are its coordinates."""

    def __init__(
        self, embed: Callable[[Tensor], Tensor], dim: int = 2, orthogonal: bool = True
    ) -> None:
        super().__init__(embed, orthogonal)
        self.bounds = ((-math.pi, math.pi),) * dim
        self.periodic = (True,) * dim

    def coordinates(self, x: Tensor, chart: Tensor) -> Tensor:
        return x

    def point(self, q: Tensor, chart: Tensor) -> Tensor:
        return wrap(q)

    def basis(self, q: Tensor, chart: Tensor) -> Tensor:
        return torch.diag_embed(torch.ones_like(q))


class FlatAtlas(AngleAtlas):
    """Angles with the identity as their metric."""

    def geometry(self, q: Tensor, chart: Tensor) -> LocalGeometry:
        dim = q.shape[-1]
        identity = self.basis(q, chart)
        christoffel = q.new_zeros(()).expand(*q.shape, dim, dim)
        return LocalGeometry(identity, identity, identity, christoffel)


class PolarAtlas(Atlas):
    """Colatitude and longitude on unit vectors: about the z axis, and about the x axis."""

    bounds = ((0.0, math.pi), (-math.pi, math.pi))
    periodic = (False, True)

    def best_chart(self, x: Tensor) -> Tensor:
        # Keeps every point at least 45° from the poles of its chart.
        return x[..., 2:].abs() > x[..., :1].abs()

    def coordinates(self, x: Tensor, chart: Tensor) -> Tensor:
        first, second, up = torch.where(chart, x.roll(-1, -1), x).unbind(-1)
        colatitude = torch.atan2(torch.hypot(first, second), up)
        # The metric is singular at a pole itself.
        return torch.stack([colatitude.clamp(1e-9, math.pi - 1e-9), torch.atan2(second, first)], -1)

    def point(self, q: Tensor, chart: Tensor) -> Tensor:
        sin, cos = q.sin(), q.cos()
        x = torch.stack([sin[..., 0] * cos[..., 1], sin[..., 0] * sin[..., 1], cos[..., 0]], -1)
        return torch.where(chart, x.roll(1, -1), x)

    def basis(self, q: Tensor, chart: Tensor) -> Tensor:
        (sin_t, sin_p), (cos_t, cos_p) = q.sin().unbind(-1), q.cos().unbind(-1)
        south = [cos_t * cos_p, cos_t * sin_p, -sin_t]
        east = [-sin_t * sin_p, sin_t * cos_p, torch.zeros_like(sin_t)]
        basis = torch.stack(south + east, -1).unflatten(-1, (2, 3))
        return torch.where(chart.unsqueeze(-1), basis.roll(1, -1), basis)

    def domain_christoffel(self, q: Tensor) -> Tensor:
        """(59)."""
        sin, cos = q[..., 0].sin(), q[..., 0].cos()
        zero, cot = torch.zeros_like(sin), cos / sin
        symbols = [zero, zero, zero, -sin * cos, zero, cot, cot, zero]
        return torch.stack(symbols, -1).unflatten(-1, (2, 2, 2))

    def aliases(self, q: Tensor) -> Tensor:
        return torch.stack([q, torch.stack([-q[..., 0], q[..., 1] + math.pi], -1)])
