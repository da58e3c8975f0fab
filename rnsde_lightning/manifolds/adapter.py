"""Other compact manifolds of geoopt."""

import math
from collections.abc import Sequence
from typing import Any

import geoopt
import torch
from torch import Generator, Tensor

from rnsde_lightning.errors import InputError, require_choice, require_count, require_positive
from rnsde_lightning.manifolds.base import Manifold
from rnsde_lightning.manifolds.kernel import log_sphere_volume
from rnsde_lightning.registry import register
from rnsde_lightning.replay import is_recorded, on_host
from rnsde_lightning.tensors import Array, as_tensors, normal, seeded, squared_distances

_NUDGE = 1e-5
# Up to a norm of 1, the series of this order is good to 1e-11.
_LARGEST_TINY, _TAYLOR_ORDER = 6, 13
# A recording cannot read the norm. These suit steps of up to 60 radians.
_RECORDED_SQUARINGS = 12


@register
class GeooptManifold(Manifold):
    """A geoopt class with an exact `expmap` and the Euclidean metric, and no special points.

    Points are its arrays, flattened. `dist` is the chord, which is short of the geodesic. It lacks
    a logarithm (so no flow baselines), parallel transport and a chart (so only `geodesic_walk`),
    and a kernel (so no `kde`).

    Args:
        kind: The name of a class in `geoopt.manifolds`.
        shape: The shape of one of its points.
        volume: Densities are with respect to it. Up to 6 dimensions, a clear error is refused.
    """

    name = "GeooptManifold"

    def __init__(self, kind: str, shape: Sequence[int], volume: float) -> None:
        super().__init__()
        classes = vars(geoopt.manifolds).items()
        known = {n: c for n, c in classes if isinstance(c, type) and issubclass(c, geoopt.Manifold)}
        require_choice("geoopt manifold", kind, known)
        require_positive(**{"manifold.volume": volume})
        self.kind, self.shape, self.volume = kind, tuple(shape), float(volume)
        self.point_dim = self.noise_dim = math.prod(shape)
        try:
            self.wrapped = known[kind]()
            self._measure()
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            raise InputError(f"Cannot adapt geoopt's {kind}: {error}") from error

    @property
    def settings(self) -> dict[str, Any]:
        return {"kind": self.kind, "shape": list(self.shape), "volume": self.volume}

    def _call(self, method: str, *tensors: Tensor) -> Tensor:
        arrays = (part.unflatten(-1, self.shape) for part in torch.broadcast_tensors(*tensors))
        return getattr(self.wrapped, method)(*arrays).flatten(-len(self.shape))

    def _measure(self) -> None:
        x = self.uniform(256, seeded(0), torch.float64)
        v = self.proju(x, normal(x.shape, x, seeded(1)))
        arrival = self.flow(x, v)[1]
        is_round = torch.allclose(x.norm(dim=-1), x[0].norm())
        if not (is_round and torch.allclose(arrival.norm(dim=-1), v.norm(dim=-1), rtol=1e-4)):
            raise ValueError("it must be compact, with an exact expmap of the Euclidean metric.")
        self.dim = round(float(self.proju(x[0], torch.eye(self.point_dim).to(x)).trace()))
        # As on a sphere, the coordinates are the slowest modes of the Laplacian.
        self.mixing_scale = math.sqrt(8 * float(x[0].square().sum()) / self.dim)
        self.flat_scale = 0.9 / math.sqrt(self.dim)

    @property
    def _computes_volume(self) -> bool:
        return type(self) is Stiefel

    def embed(self, x: Tensor) -> Tensor:
        return x

    def projx(self, x: Tensor) -> Tensor:
        return self._call("projx", x)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self._call("proju", x, u)

    def flow(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        start = x.double()
        # geoopt's formula magnifies rounding, so what it is given must be on the manifold.
        start = start + (self.projx(start.detach()) - start.detach())
        velocity = self.proju(start, v.double())
        short, long = (self._call("expmap", start, velocity * (1 + h)) for h in (-_NUDGE, _NUDGE))
        return ((short + long) / 2).to(x.dtype), ((long - short) / (2 * _NUDGE)).to(x.dtype)

    def dist(self, x: Array, y: Array, *, keepdim: bool = False) -> Tensor:
        x, y = as_tensors(x, y)
        return (x - y).norm(dim=-1, keepdim=keepdim)

    def cost(self, x: Tensor, y: Tensor) -> Tensor:
        return squared_distances(x, y) / 2

    def _uniform(self, count: int, generator: Generator | None, like: Tensor) -> Tensor:
        noise = normal((count, self.point_dim), like, generator)
        return on_host(self.projx, noise) if is_recorded() else self.projx(noise)

    def _is_off(self, x: Tensor) -> Tensor:
        return (self.projx(x) - x).abs().amax(-1) > 1e-3


@register
class Stiefel(GeooptManifold):
    """n × p matrices with orthonormal columns, row by row.

    Args:
        n: The number of rows.
        p: The number of columns, less than n.
    """

    name = "Stiefel"

    def __init__(self, n: int = 4, p: int = 2) -> None:
        require_count(n=n, p=p)
        if p >= n:
            raise InputError("A Stiefel manifold is connected only if p < n. For 3 × 3, use so3.")
        spheres = sum(log_sphere_volume(n - column - 1) for column in range(p))
        super().__init__("EuclideanStiefel", (n, p), 2 ** (p * (p - 1) / 4) * math.exp(spheres))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(zip("np", self.shape, strict=True))

    def flow(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """By Edelman, Arias and Smith (1998), whose one exponential gives the velocity too."""
        start, p = x.double().unflatten(-1, self.shape), self.shape[1]
        identity = torch.eye(p, dtype=start.dtype, device=start.device)
        # The formula magnifies rounding, which one Newton step to the manifold removes.
        start = start + (start @ (identity - start.mT @ start) / 2).detach()
        velocity = self.wrapped.proju(start, v.double().unflatten(-1, self.shape))
        turn, squares = start.mT @ velocity, velocity.mT @ velocity
        upper, lower = [turn, -squares], [identity.expand_as(turn), turn]
        generator = torch.cat([torch.cat(upper, -1), torch.cat(lower, -1)], -2)
        both = torch.cat([start.expand_as(velocity), velocity], -1) @ _exponential(generator)
        back = _exponential(-turn)
        end, arrival = ((part @ back).flatten(-2).to(x.dtype) for part in both.split(p, -1))
        return end, arrival


def _exponential(matrices: Tensor) -> Tensor:
    """By scaling and squaring, with the batch as the last axis. For tiny matrices it is faster."""
    size = matrices.shape[-1]
    if size > _LARGEST_TINY or not matrices.numel():
        return matrices.matrix_exp()
    scaled = matrices.reshape(-1, size, size).permute(1, 2, 0).contiguous()
    squarings = _RECORDED_SQUARINGS
    if not is_recorded():
        squarings = max(0, math.frexp(scaled.detach().abs().sum(1).nan_to_num(0, 0).max())[1])
    scaled = scaled / 2**squarings

    def add_product(total: Tensor, first: Tensor, second: Tensor, factor: float) -> Tensor:
        for column, row in zip(first.unbind(1), second, strict=True):
            total = torch.addcmul(total, column[:, None], row, value=factor)
        return total

    result = identity = torch.eye(size, dtype=scaled.dtype, device=scaled.device)[..., None]
    for order in range(_TAYLOR_ORDER, 0, -1):
        result = add_product(identity, scaled, result, 1 / order)
    for _ in range(squarings):
        result = add_product(0 * identity, result, result, 1.0)
    return result.permute(2, 0, 1).reshape(matrices.shape)
