"""A triangle mesh as a manifold."""

import math
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from rnsde_lightning.errors import InputError, require_positive
from rnsde_lightning.manifolds.base import Manifold
from rnsde_lightning.manifolds.mesh.cache import cached
from rnsde_lightning.manifolds.mesh.cleaning import clean, example_mesh, read_mesh
from rnsde_lightning.manifolds.mesh.landmarks import landmark_tables
from rnsde_lightning.manifolds.mesh.layout import Layout
from rnsde_lightning.manifolds.mesh.projection import nearest_points
from rnsde_lightning.manifolds.mesh.spectrum import slowest_modes
from rnsde_lightning.registry import register
from rnsde_lightning.replay import on_host
from rnsde_lightning.tensors import Array, as_tensor, as_tensors, beside, squared_distances, uniform

_REACH = 0.02
# A GPU would wait for the host at every face that is crossed, which pays only for more lines.
_FEW_LINES = 2**13


@register
class Mesh(Manifold):
    """A connected surface, in its own units. Make one with `from_file` or `from_arrays`.

    Coordinates are x, y, z. A point is those and its face's number, and a tangent vector ends in 0.
    Points of a mesh that lies far from the origin are counted from its middle, for float32's sake.

    Args:
        vertices: [v, 3], already cleaned.
        faces: The vertices of each triangle, [f, 3].
        reach: How far from the surface coordinates may lie, as a share of the box's diagonal.
        rates: The Laplacian's smallest eigenvalues. By default they are computed.
        modes: Its eigenvectors at the vertices. Networks read them, so a checkpoint keeps them.
    """

    name = "Mesh"
    dim = 2
    point_dim = 4
    noise_dim = 3
    coordinate_names = ("x", "y", "z")
    coordinate_unit = "length"

    def __init__(
        self,
        vertices: Tensor,
        faces: Tensor,
        reach: float = _REACH,
        rates: Tensor | None = None,
        modes: Tensor | None = None,
    ) -> None:
        super().__init__()
        require_positive(**{"manifold.reach": reach})
        self.vertices, self.faces, self.reach = vertices, faces.long(), reach
        low, high = vertices.aminmax(dim=0)
        self.size = float((high - low).norm())
        self._origin = (low + high) / 2 * ((low + high).norm() > 4 * self.size)
        layout = Layout.of(vertices - self._origin, self.faces)
        if rates is None or modes is None:
            found = cached(
                "modes1", vertices, self.faces, lambda: slowest_modes(self.faces, layout)
            )
            rates, modes = found["rates"], found["modes"]
        self.rates, self.modes, self.harmonic_count = rates, modes, len(rates)
        self.volume = float(layout.areas.sum())
        self.mixing_scale = math.sqrt(8 / rates[0])
        self.flat_scale = 0.05 * math.sqrt(self.volume)
        self._layout = layout

    @classmethod
    def from_arrays(
        cls, vertices: Array, faces: Array, largest_part: bool = False, reach: float = _REACH
    ) -> Self:
        """A mesh from arrays, which are cleaned and checked.

        Args:
            vertices: [v, 3].
            faces: The vertices of each triangle, [f, 3], counted from 0.
            largest_part: Whether to keep only the largest connected part. If not, several parts
                are refused.
            reach: How far off the surface coordinates may lie, as a share of the box's diagonal.
        """
        arrays = clean(np.asarray(vertices), np.asarray(faces), largest_part)
        return cls(torch.from_numpy(arrays[0]), torch.from_numpy(arrays[1]), reach)

    @classmethod
    def from_file(
        cls, path: str | Path | None, largest_part: bool = False, reach: float = _REACH
    ) -> Self:
        """A mesh from a file.

        Args:
            path: An OBJ, PLY, STL or OFF file. None gives a generated example.
            largest_part: As for `from_arrays`.
            reach: As for `from_arrays`.
        """
        arrays = example_mesh() if path is None else read_mesh(Path(str(path)).expanduser())
        return cls.from_arrays(*arrays, largest_part, reach)

    @property
    def settings(self) -> dict[str, Any]:
        arrays = {"vertices": self.vertices, "faces": self.faces.int()}
        return arrays | {"reach": self.reach, "rates": self.rates, "modes": self.modes}

    @property
    def vertex_points(self) -> Tensor:
        """The vertices as points, [v, 4]."""
        face = torch.zeros(len(self.vertices), dtype=torch.long)
        face[self.faces.flatten()] = torch.arange(self.faces.numel()) // 3
        return torch.cat([self.vertices - self._origin, face[:, None]], -1)

    @cached_property
    def _landmarks(self) -> dict[str, Tensor]:
        arrays = self.vertices.numpy(), self.faces.numpy()
        with torch.inference_mode(False):
            return cached("heat1", self.vertices, self.faces, lambda: landmark_tables(*arrays))

    def _of_face(self, table: Tensor, x: Tensor) -> Tensor:
        face = x[..., 3].long()
        rows = beside(table, x).index_select(0, face.flatten())
        return rows.view(face.shape + table.shape[1:])

    def project(self, coordinates: Tensor) -> Tensor:
        """As `from_coordinates`, but with NaN for what is out of reach."""
        places = (coordinates.detach().cpu().double() - self._origin).reshape(-1, 3).numpy()
        arrays = (self.vertices - self._origin).numpy(), self.faces.numpy()
        points = torch.from_numpy(nearest_points(*arrays, places, self.reach * self.size))
        return points.view(*coordinates.shape[:-1], 4).to(coordinates)

    def from_coordinates(self, coordinates: Array) -> Tensor:
        """The nearest points of the surface."""
        points = self.project(self._as_coordinates(coordinates))
        if far := int(points[..., 0].isnan().sum()):
            raise InputError(f"{far} of the points {self.out_of_reach}")
        return points

    @property
    def out_of_reach(self) -> str:
        """The end of the message about points that are too far from the surface."""
        return (
            f"lie more than {self.reach * self.size:.3g} from the mesh. Check their units and "
            f"axes, or raise manifold.reach from {self.reach:g} of the mesh's diagonal."
        )

    def to_coordinates(self, x: Array) -> Tensor:
        x = as_tensor(x)
        if self._origin.any():
            return x[..., :3].double() + self._origin.to(x.device)
        return x[..., :3]

    def as_points(self, x: Array, name: str = "points") -> Tensor:
        """As for any manifold, but coordinates [..., 3] are accepted too."""
        x = as_tensor(x)
        return super().as_points(self.from_coordinates(x) if x.shape[-1:] == (3,) else x, name)

    def embed(self, x: Tensor) -> Tensor:
        return x[..., :3]

    def harmonics(self, x: Tensor) -> Tensor:
        modes = beside(self.modes, x)[self._of_face(self.faces, x)]
        return (self._barycentric(x).unsqueeze(-2) @ modes.to(x.dtype)).squeeze(-2)

    def projx(self, x: Tensor) -> Tensor:
        return x

    def frame(self, x: Tensor) -> Tensor:
        return pad(self._of_face(self._layout.axes, x).to(x.dtype), (0, 1))

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        frame = self.frame(x)
        return ((frame * u.unsqueeze(-2)).sum(-1, keepdim=True) * frame).sum(-2)

    def tangent(self, x: Tensor, raw: Tensor) -> Tensor:
        return self.proju(x, pad(raw, (0, 1)))

    def flow(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        x, v = torch.broadcast_tensors(x, v)
        end, arrival = self._walk(x, v.unsqueeze(-2))
        return end, arrival.squeeze(-2)

    def transport(self, x: Tensor, v: Tensor, vectors: Tensor) -> Tensor:
        return self._walk(x, torch.cat([v.unsqueeze(-2), vectors], -2))[1][..., 1:, :]

    def _in_plane(self, x: Tensor) -> Tensor:
        offset = x[..., :3].double() - self._of_face(self._layout.origins, x)
        return pad(
            (self._of_face(self._layout.axes, x) @ offset[..., None])[..., 0], (0, 1), value=1
        )

    def _barycentric(self, x: Tensor) -> Tensor:
        weights = self._in_plane(x).unsqueeze(-2) @ self._of_face(self._layout.weights, x)
        # Rounding can put a point far outside a sliver, in units of the sliver's width.
        weights = weights.squeeze(-2).roll(-1, -1).clamp_min(0)
        return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)

    def _walk(self, x: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Along the first of `vectors` [..., k, 4]. The result is affine in x and in them."""
        shape, layout = x.shape, Layout(*(beside(table, x) for table in self._layout))
        x, vectors = x.reshape(-1, 4), vectors.reshape(-1, *vectors.shape[-2:])
        flat = pad(vectors[..., :3].double() @ self._of_face(self._layout.axes, x).mT, (0, 1))
        rows = torch.cat([self._in_plane(x)[:, None], flat], 1)
        # For gradients, the face's axes are carried too, which gives the path's rotation.
        riders = torch.eye(2 * rows.requires_grad, 3, dtype=rows.dtype, device=rows.device)
        riders = riders.expand(len(x), -1, -1)
        follow = layout.follow if len(x) > _FEW_LINES else partial(on_host, self._layout.follow)
        face, unfolded = follow(x[:, 3].long(), torch.cat([rows.detach(), riders], 1))
        unfolded, turn = unfolded.split([rows.shape[1], riders.shape[1]], 1)
        if rows.requires_grad:
            unfolded = unfolded + (rows - rows.detach())[..., :2] @ turn
        spatial = unfolded[..., :2] @ layout.axes[face]
        end = torch.cat([layout.origins[face] + spatial[:, 0] + spatial[:, 1], face[:, None]], -1)
        carried = pad(spatial[:, 1:], (0, 1)).view(*shape[:-1], *vectors.shape[-2:])
        return end.to(x.dtype).view(shape), carried.to(x.dtype)

    def dist(self, x: Array, y: Array, *, keepdim: bool = False) -> Tensor:
        x, y = torch.broadcast_tensors(*as_tensors(x, y))
        squared = (x - y)[..., :3].square().sum(-1) + self._excess(x, y)
        distance = squared.clamp_min(1e-30).sqrt().masked_fill(squared == 0, 0)
        return distance.unsqueeze(-1) if keepdim else distance

    def cost(self, x: Tensor, y: Tensor) -> Tensor:
        excess = self._excess(x.unsqueeze(-2), y.unsqueeze(-3))
        return (squared_distances(x[..., :3], y[..., :3]) + excess) / 2

    def _excess(self, x: Tensor, y: Tensor) -> Tensor:
        """E = d² − chord², as E(x, ℓ_y) + E(ℓ_x, y) − E(ℓ_x, ℓ_y) for the nearest landmarks ℓ."""
        tables = self._landmarks
        excess, landmarks = beside(tables["excess"], x), beside(tables["landmarks"], x)
        of_x, of_y = self._of_face(tables["nearest"], x), self._of_face(tables["nearest"], y)
        total = -(excess[landmarks[of_x], of_y] + excess[landmarks[of_y], of_x]) / 2
        for point, other in ((x, of_y), (y, of_x)):
            corners = self._of_face(self.faces, point).unbind(-1)
            for corner, weight in zip(corners, self._barycentric(point).unbind(-1), strict=True):
                total = total + weight * excess.take(corner * excess.shape[1] + other)
        return total.clamp_min(0) * beside(tables["are_far"], x)[of_x, of_y]

    def _uniform(self, count: int, generator: Generator | None, like: Tensor) -> Tensor:
        layout = Layout(*(beside(table, like) for table in self._layout))
        which, first, second = uniform((3, count), like.double(), generator)
        cumulative = layout.areas.cumsum(0)
        face = torch.searchsorted(cumulative, which * cumulative[-1])
        low, high = first.minimum(second), first.maximum(second)
        weights = torch.stack([low, high - low, 1 - high], -1)[:, None]
        places = layout.origins[face] + (weights @ layout.corners[face] @ layout.axes[face])[:, 0]
        return torch.cat([places, face[:, None]], -1).to(like.dtype)

    def _is_off(self, x: Tensor) -> Tensor:
        face = x[..., 3:].round().clamp(0, len(self.faces) - 1)
        named = torch.cat([x[..., :3], face], -1).double()
        corners = beside(self.vertices, x)[self._of_face(self.faces, named)]
        place = (self._barycentric(named).unsqueeze(-1) * corners).sum(-2)
        gap = (place - self._origin.to(x.device) - named[..., :3]).norm(dim=-1)
        return (face != x[..., 3:])[..., 0] | (gap > 1e-3 * self.size)

    def __repr__(self) -> str:
        return f"Mesh({len(self.faces):,} faces)"
