"""Closed surfaces whose geodesics have no closed form."""

import math
from abc import abstractmethod

import torch
from torch import Generator, Tensor

from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds.atlas import Atlas
from rnsde_lightning.manifolds.base import Manifold, require_radians
from rnsde_lightning.manifolds.kernel import Kernel
from rnsde_lightning.replay import is_recorded, on_host
from rnsde_lightning.tensors import Array, as_tensor, as_tensors, seeded, uniform

# The length of a substep in `expmap`, in radii of curvature, and the most that it takes.
_FINE_STRIDE = 0.02, 2000


class Surface(Manifold):
    """A sphere or flat torus, its `domain`, with the metric of another embedding.

    Points and tangent vectors are the domain's. Coordinates are the first chart's, in radians.
    There is no logarithm.
    """

    dim = 2
    coordinate_names = ("u", "v")
    atlas: Atlas
    #: The smallest radius of Gaussian curvature.
    curvature_radius: float
    #: A bound on exp(`log_stretch`).
    largest_stretch: float
    #: The length of a substep in `flow`, in radii of curvature, and the most that it takes.
    stride: tuple[float, int]

    def __init__(self, domain: Manifold) -> None:
        super().__init__()
        self._domain = domain
        self.point_dim = domain.point_dim
        self._remedy = domain._remedy

    @property
    def domain(self) -> Manifold:
        return self._domain

    @abstractmethod
    def _integrate(self, x: Tensor, v: Tensor, durations: Tensor) -> tuple[Tensor, Tensor]:
        """Follows geodesics through substeps of the given durations, [substeps, ..., 1]."""

    @property
    def flat_scale(self) -> float:
        return self.curvature_radius / 2

    @property
    def kernel(self) -> Kernel | None:
        return self.domain.kernel

    def from_coordinates(self, coordinates: Array) -> Tensor:
        q = self._as_coordinates(coordinates)
        return self.atlas.point(q, self.atlas.first_chart(q))

    def _check_coordinates(self, coordinates: Array) -> None:
        q = self._as_coordinates(coordinates)
        require_radians(q)
        is_outside = (q[..., 0] - math.pi / 2).abs() > math.pi / 2 + 1e-3
        if not self.atlas.periodic[0] and is_outside.any():
            raise InputError(
                f"{int(is_outside.sum())} values of u lie outside 0 to π. The columns must be the "
                "colatitude, then the longitude, in radians."
            )

    def to_coordinates(self, x: Array) -> Tensor:
        x = self.projx(as_tensor(x))
        return self.atlas.coordinates(x, self.atlas.first_chart(x))

    def projx(self, x: Tensor) -> Tensor:
        return self.domain.projx(x)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self.domain.proju(x, u)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        frame = self.frame(x)
        return (frame * (frame * u.unsqueeze(-2)).sum(-1, keepdim=True)).sum(-2)

    def flow(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        return self._follow(x, v, *self.stride)

    def expmap(self, x: Array, u: Array) -> Tensor:
        x, u = as_tensors(x, u)
        return self._follow(x, u, *_FINE_STRIDE)[0]

    def _follow(self, x: Tensor, v: Tensor, stride: float, most: int) -> tuple[Tensor, Tensor]:
        x, v = torch.broadcast_tensors(x, v)
        # Each path takes as many substeps as its own length needs, whatever shares its batch.
        with torch.no_grad():
            length = self.inner(x, v, keepdim=True).sqrt() / self.curvature_radius
            counts = (length / stride).ceil().nan_to_num(1).clamp(1, most)
            is_fixed = is_recorded() and most == self.stride[1]
            substeps = most if is_fixed else int(counts.max()) if counts.numel() else 1
            index = torch.arange(substeps, device=x.device)
        return self._integrate(x, v, (index.view(-1, *[1] * x.ndim) < counts) / counts)

    def transport(self, x: Tensor, v: Tensor, vectors: Tensor) -> Tensor:
        # On a surface, a parallel vector keeps its length and its angle with the geodesic.
        y, arrival = self.flow(x, v)
        before = self._in_frame(x, torch.cat([v.unsqueeze(-2), vectors], -2))
        after = self._in_frame(y, arrival.unsqueeze(-2))
        turn = (after * before[..., :1].conj()).angle()
        turned = before[..., 1:] * torch.polar(torch.ones_like(turn), turn)
        return torch.view_as_real(turned) @ self.frame(y)

    def _in_frame(self, x: Tensor, vectors: Tensor) -> Tensor:
        """[..., k, point_dim] as complex numbers [..., k] in the oriented frame at x."""
        frame = self.frame(x).unsqueeze(-3)
        parts = self.inner(x[..., None, None, :], frame, vectors.unsqueeze(-2))
        return torch.complex(parts[..., 0], parts[..., 1])

    def _uniform(self, count: int, generator: Generator | None, like: Tensor) -> Tensor:
        if is_recorded() and like.is_cuda:
            # A graph cannot repeat until enough points are accepted.
            key = torch.randint(2**62, (), generator=generator, device=like.device)
            return on_host(lambda key: self.uniform(count, seeded(int(key)), like.dtype), key)
        kept = like.new_empty(0, self.point_dim)
        while len(kept) < count:
            x = self.domain.uniform(2 * count + 16, generator, like.dtype, like.device)
            chance = self.log_stretch(x).exp() / self.largest_stretch
            kept = torch.cat([kept, x[uniform((len(x),), x, generator) < chance]])
        return kept[:count]

    def _is_off(self, x: Tensor) -> Tensor:
        return self.domain._is_off(x)
