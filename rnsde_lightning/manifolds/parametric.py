"""A user's own surface."""

import math
import runpy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.linalg import vector_norm

from rnsde_lightning.errors import InputError, require_choice
from rnsde_lightning.manifolds.atlas import AngleAtlas, PolarAtlas
from rnsde_lightning.manifolds.calculus import LocalGeometry, gaussian_curvature
from rnsde_lightning.manifolds.flat_torus import FlatTorus
from rnsde_lightning.manifolds.fourier_series import Embedding, evaluate_series, fit_series
from rnsde_lightning.manifolds.graph_distance import GraphDistance
from rnsde_lightning.manifolds.sphere import Sphere
from rnsde_lightning.manifolds.surface import Surface
from rnsde_lightning.registry import register
from rnsde_lightning.tensors import Array, as_tensors

_QUADRATURE_CELLS = 20_000


@register
class ParametricSurface(Surface):
    """A smooth closed surface (u, v) ↦ (x, y, z). Make one with `from_function` or `from_file`.

    On the domain "sphere", u is the colatitude and v the longitude. On "torus" both are periodic.
    Everything else is derived from the Fourier series of the embedding.

    Args:
        domain: "sphere" or "torus".
        terms: The coefficients of that series.
    """

    name = "ParametricSurface"
    noise_dim = 3
    stride = 0.8, 16

    def __init__(self, domain: str, terms: Tensor) -> None:
        require_choice("domain", domain, ("sphere", "torus"))
        super().__init__(Sphere() if domain == "sphere" else FlatTorus())
        self.domain_name, self.terms = domain, terms
        self._atlas = {"sphere": PolarAtlas, "torus": AngleAtlas}[domain](
            self.embed, orthogonal=False
        )
        self.atlas.tabulate()
        self._measure()

    @classmethod
    def from_function(cls, embedding: Embedding, domain: str) -> Self:
        """The surface with this embedding.

        Args:
            embedding: From NumPy arrays u and v, in radians, to the arrays (x, y, z).
            domain: "sphere" or "torus".
        """
        return cls(domain, fit_series(embedding, domain))

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Runs a Python file that defines `embedding(u, v)` and `domain`."""
        try:
            names = runpy.run_path(str(Path(path).expanduser()))
        except Exception as error:
            raise InputError(f"Cannot run {path}: {error}. Check manifold.path.") from error
        if not {"embedding", "domain"} <= names.keys():
            raise InputError(
                f"{path} must define embedding(u, v), and domain = 'sphere' or 'torus'."
            )
        return cls.from_function(names["embedding"], names["domain"])

    @property
    def settings(self) -> dict[str, Any]:
        return {"domain": self.domain_name, "terms": self.terms}

    @property
    def atlas(self) -> AngleAtlas | PolarAtlas:  # type: ignore[override]
        return self._atlas

    @cached_property
    def _distance(self) -> GraphDistance:
        with torch.inference_mode(False):
            return GraphDistance(self)

    def embed(self, x: Tensor) -> Tensor:
        return evaluate_series(self.terms, self.to_coordinates(x))

    def log_stretch(self, x: Tensor) -> Tensor:
        q, chart, geometry = self._local(x)
        return geometry.log_volume - vector_norm(self.atlas.basis(q, chart), dim=-1).log().sum(-1)

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        chart = self.atlas.best_chart(x)
        q = self.atlas.coordinates(x, chart)
        jacobian = self.atlas.jacobian(q, chart)

        def in_space(vector: Tensor) -> Tensor:
            return (self.atlas.components(q, chart, vector)[..., None] * jacobian).sum(-2)

        first = in_space(u)
        return (first * (first if v is None else in_space(v))).sum(-1, keepdim=keepdim)

    def tangent(self, x: Tensor, raw: Tensor) -> Tensor:
        q, chart, geometry = self._local(x)
        projected = (geometry.jacobian * raw.unsqueeze(-2)).sum(-1)
        return self.atlas.vector(q, chart, (geometry.cometric * projected.unsqueeze(-2)).sum(-1))

    def frame(self, x: Tensor) -> Tensor:
        q, chart, geometry = self._local(x)
        return torch.linalg.cholesky_ex(geometry.cometric).L.mT @ self.atlas.basis(q, chart)

    def dist(self, x: Array, y: Array, *, keepdim: bool = False) -> Tensor:
        distance = self._distance.between(*as_tensors(x, y))
        return distance.unsqueeze(-1) if keepdim else distance

    def cost(self, x: Tensor, y: Tensor) -> Tensor:
        return self._distance.all_pairs(x, y).square() / 2

    def _local(self, x: Tensor) -> tuple[Tensor, Tensor, LocalGeometry]:
        chart = self.atlas.best_chart(x)
        q = self.atlas.coordinates(x, chart)
        return q, chart, self.atlas.geometry(q, chart)

    def _integrate(self, x: Tensor, v: Tensor, durations: Tensor) -> tuple[Tensor, Tensor]:
        # The domain's own geodesic, bent at its middle by the difference of the two connections.
        speed = self.inner(x, v, keepdim=True)
        x, v = self._glide(x, v, durations[:1].sum(0) / 2)
        for index, duration in enumerate(durations):
            x, v = self._glide(
                x, self._bend(x, v, duration), durations[index : index + 2].sum(0) / 2
            )
        return x, v * ((speed + 1e-30) / (self.inner(x, v, keepdim=True) + 1e-30)).sqrt()

    def _glide(self, x: Tensor, v: Tensor, duration: Tensor) -> tuple[Tensor, Tensor]:
        duration = duration.clamp_min(1e-12)
        x, arrival = self.domain.flow(x, v * duration)
        return x, arrival / duration

    def _bend(self, x: Tensor, v: Tensor, duration: Tensor) -> Tensor:
        """dv/dt = −(Γ − Γ_domain)(v, v) at a fixed point, by the midpoint rule."""
        q, chart, geometry = self._local(x)
        excess = geometry.christoffel - self.atlas.domain_christoffel(q)

        def acceleration(w: Tensor) -> Tensor:
            return -(excess * w[..., None, :, None] * w[..., None, None, :]).sum((-1, -2))

        w = self.atlas.components(q, chart, v)
        return self.atlas.vector(
            q, chart, w + duration * acceleration(w + duration / 2 * acceleration(w))
        )

    def _measure(self) -> None:
        """Sets the area and the length scales, by quadrature."""
        q = self.atlas.grid(self.atlas.grid_shape(_QUADRATURE_CELLS)).flatten(0, 1)
        x = self.from_coordinates(q)
        stretch = self.log_stretch(x).exp()
        if not stretch.min() > 1e-4 * stretch.max():
            raise InputError("The embedding pinches or folds. Is the domain 'sphere' or 'torus'?")
        areas = stretch * vector_norm(self.atlas.basis(q, self.atlas.first_chart(q)), dim=-1).prod(
            -1
        )
        self.volume = float(areas.mean()) * math.prod(high - low for low, high in self.atlas.bounds)
        self.largest_stretch = 1.02 * float(stretch.max())
        variance = self.embed(x).T.cov(aweights=areas).trace()
        self.mixing_scale = 2.5 * math.sqrt(variance)
        curvature = gaussian_curvature(*self.atlas.derivatives(*self._local(x)[:2]))
        self.curvature_radius = float(curvature.abs().quantile(0.95)) ** -0.5
