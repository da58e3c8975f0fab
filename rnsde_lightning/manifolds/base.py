"""What every manifold offers."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import geoopt
import torch
from torch import Generator, Tensor

from rnsde_lightning.errors import InputError
from rnsde_lightning.tensors import Array, as_tensor, seeded

if TYPE_CHECKING:
    from rnsde_lightning.manifolds.atlas import Atlas
    from rnsde_lightning.manifolds.kernel import Kernel


class Manifold(geoopt.Manifold):
    """A compact Riemannian manifold.

    Points and tangent vectors have shape [..., point_dim], and leading dimensions broadcast.
    Methods that geoopt defines keep its names, so its Riemannian optimisers work here.
    """

    ndim = 1
    reversible = False

    dim: int
    point_dim: int
    #: Width of the vectors that `tangent` takes.
    noise_dim: int
    volume: float
    #: Brownian motion of this standard deviation has forgotten where it started.
    mixing_scale: float
    #: One Gaussian step up to this standard deviation is close to the heat kernel.
    flat_scale: float
    #: Names of the columns of `to_coordinates`.
    coordinate_names: tuple[str, ...]
    #: Their kind: "degrees" of latitude and longitude, "radians", "rotation", "length", "mixed",
    #: or None where they are the point's own components.
    coordinate_unit: str | None = "radians"
    #: Whether it offers `logmap`, `chart_velocity` and `log_exp_volume`; and whether `transport`.
    has_logmap, has_transport = False, True
    #: Width of `harmonics`.
    harmonic_count = 0
    #: What route errors are multiplied by: the Earth's radius on its sphere, and otherwise 1.
    radius_km = 1.0

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Constructor arguments, as numbers and tensors, from which a checkpoint rebuilds this."""

    @property
    def factors(self) -> tuple[Manifold, ...]:
        """What it is a product of."""
        return (self,)

    @property
    def kernel(self) -> Kernel | None:
        """A bump of known mass, where the manifold has one."""
        return None

    def require_kernel(self) -> Kernel:
        if self.kernel is None:
            raise InputError(f"{self!r} has no kernel of known mass. Use model=rnsde.")
        return self.kernel

    @property
    def atlas(self) -> Atlas | None:
        """Local coordinates, where the manifold has them."""
        return None

    @property
    def domain(self) -> Manifold:
        """The same points under the simplest metric that they carry."""
        return self

    @property
    def embedding_dim(self) -> int:
        return self.embed(self.uniform(1, seeded(0))).shape[-1]

    def log_stretch(self, x: Tensor) -> Tensor:
        """The log of the volume per unit of the `domain`'s volume, [...]."""
        return torch.zeros_like(x[..., 0])

    def chart_velocity(self, x: Tensor, v: Tensor, velocity: Tensor) -> Tensor:
        """How fast v must change for exp_x(v) to move with this velocity."""
        raise NotImplementedError

    def log_exp_volume(self, x: Tensor, v: Tensor) -> Tensor:
        """The log of the factor by which exp_x scales volume at v, [...]."""
        raise NotImplementedError

    def harmonics(self, x: Tensor) -> Tensor:
        """Smooth functions of size 1 that show networks what `embed` hides, [..., count]."""
        return x[..., :0]

    @abstractmethod
    def from_coordinates(self, coordinates: Array) -> Tensor:
        """[..., len(coordinate_names)] to points."""

    @abstractmethod
    def to_coordinates(self, x: Array) -> Tensor:
        """The inverse of `from_coordinates`."""

    @abstractmethod
    def embed(self, x: Tensor) -> Tensor:
        """A seam-free isometric embedding in Euclidean space."""

    def tangent(self, x: Tensor, raw: Tensor) -> Tensor:
        """Maps [..., noise_dim] to the tangent space at x, linearly and smoothly in x.

        A standard normal vector becomes a standard normal tangent vector.
        """
        return self.proju(x, raw)

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        """The metric. Unless a subclass has another, it is the Euclidean one of the components."""
        return (u * (u if v is None else v)).sum(-1, keepdim=keepdim)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return self.proju(x, u)

    @abstractmethod
    def frame(self, x: Tensor) -> Tensor:
        """An orthonormal basis of the tangent space, [..., dim, point_dim]."""

    @abstractmethod
    def flow(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Follows the geodesic from x with velocity v for unit time: its end and last velocity."""

    def transport(self, x: Tensor, v: Tensor, vectors: Tensor) -> Tensor:
        """Carries `vectors` [..., k, point_dim] in parallel along the geodesic of `flow`."""
        raise NotImplementedError

    @abstractmethod
    def dist(self, x: Array, y: Array, *, keepdim: bool = False) -> Tensor:
        """Geodesic distance."""

    @abstractmethod
    def _uniform(self, count: int, generator: Generator | None, like: Tensor) -> Tensor: ...

    def uniform(
        self,
        count: int,
        generator: Generator | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> Tensor:
        """[count, point_dim] points, uniform in volume. They lie where the generator does."""
        device = generator.device if generator else device
        return self._uniform(count, generator, torch.empty(0, dtype=dtype, device=device))

    def cost(self, x: Tensor, y: Tensor) -> Tensor:
        """The transport cost d²/2 of all pairs: [..., n, ·] and [..., m, ·] to [..., n, m]."""
        return self.dist(x.unsqueeze(-2), y.unsqueeze(-3)).square() / 2

    def expmap(self, x: Array, u: Array) -> Tensor:
        return self.flow(as_tensor(x), as_tensor(u))[0]

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return self.flow(x, u)[0]

    def as_points(self, x: Array, name: str = "points") -> Tensor:
        """The caller's array as a tensor, or an error if it holds anything but points."""
        x = as_tensor(x)
        remedy = "from_coordinates turns coordinates into points."
        if x.ndim == 0 or x.shape[-1] != self.point_dim:
            raise InputError(
                f"{name} must have shape [n, {self.point_dim}] on {self!r}, "
                f"but the shape is {list(x.shape)}. {remedy}"
            )
        if bad := int((~x.isfinite().all(-1)).sum()):
            raise InputError(f"{bad} of the {name} are NaN or infinite. Remove them first.")
        if bad := int(self._is_off(x.detach()).sum()):
            raise InputError(f"{bad} of the {name} do not lie on {self!r}. {remedy}")
        return x

    def _as_coordinates(self, coordinates: Array) -> Tensor:
        coordinates = as_tensor(coordinates)
        if coordinates.shape[-1:] != (len(self.coordinate_names),):
            raise InputError(
                f"Coordinates on {self!r} have the columns {', '.join(self.coordinate_names)}, "
                f"but the shape is {list(coordinates.shape)}."
            )
        return coordinates

    @abstractmethod
    def _is_off(self, x: Tensor) -> Tensor:
        """Which rows are too far from the manifold for rounding to explain."""

    def _check_point_on_manifold(self, x: Tensor, **_: float) -> tuple[bool, str | None]:
        return (False, "off the manifold") if self._is_off(x).any() else (True, None)

    def _check_vector_on_tangent(
        self, x: Tensor, u: Tensor, **tolerances: Any
    ) -> tuple[bool, str | None]:
        is_tangent = torch.allclose(self.proju(x, u), u, **tolerances)
        return is_tangent, None if is_tangent else "not tangent"

    def __repr__(self) -> str:
        shown = (f"{k}={v}" for k, v in self.settings.items() if not isinstance(v, Tensor))
        return f"{type(self).__name__}({', '.join(shown)})"
