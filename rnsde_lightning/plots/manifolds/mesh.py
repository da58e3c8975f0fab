"""A density on a mesh."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from rnsde_lightning.files import replacing
from rnsde_lightning.manifolds import Mesh
from rnsde_lightning.models import DensityModel
from rnsde_lightning.plots.density import colour_scale
from rnsde_lightning.tensors import seeded, subsample

_MOST_QUERIES, _PATHS = 4000, 8
_COLOURS = "YlOrRd"
# Turns about the y axis, which is up in most files, and then about the x axis.
_VIEWS = ((30, 20), (120, -20), (210, 20), (300, -20))


def vertex_densities(mesh: Mesh, model: DensityModel) -> np.ndarray:
    """From `log_prob`. On a fine mesh, from some of the vertices and interpolated between them."""
    points = mesh.vertex_points
    asked = subsample(points, _MOST_QUERIES, seeded(0))
    densities = model.log_prob(asked, paths=_PATHS).exp().numpy()
    distances, nearest = KDTree(mesh.embed(asked)).query(mesh.embed(points), 4)
    return np.average(densities[nearest], 1, 1 / (distances / mesh.size + 1e-9) ** 2)


def export_density(mesh: Mesh, densities: np.ndarray, path: Path) -> None:
    """A PLY file whose vertices have a colour and the property `density`."""
    import trimesh

    surface = trimesh.Trimesh(
        mesh.vertices.numpy(),
        mesh.faces.numpy(),
        vertex_colors=_colours(densities, densities),
        vertex_attributes={"density": densities.astype(np.float32)},
        process=False,
    )
    with replacing(path) as scratch:
        surface.export(scratch, "ply")


def mesh_figure(mesh: Mesh, densities: np.ndarray) -> Figure:
    figure, faces = Figure((14, 3.8), layout="constrained"), mesh.faces.numpy()
    colours = _colours(densities[faces].mean(1), densities)
    for axes, angles in zip(figure.subplots(1, len(_VIEWS)), _VIEWS, strict=True):
        corners = Rotation.from_euler("yx", angles, True).apply(mesh.vertices.numpy())[faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        light = 0.55 + 0.45 * abs(normals[:, 2:]) / (
            np.linalg.norm(normals, axis=1)[:, None] + 1e-300
        )
        order = corners[:, :, 2].mean(1).argsort()
        polygons = PolyCollection(list(corners[order, :, :2]), color=(colours * light)[order])
        axes.add_collection(polygons)
        axes.autoscale()
        axes.set(aspect="equal")
        axes.set_axis_off()
    scale = ScalarMappable(colour_scale(densities), _COLOURS)
    figure.colorbar(scale, ax=figure.axes, shrink=0.8, label="density per unit area")
    return figure


def _colours(values: np.ndarray, densities: np.ndarray) -> np.ndarray:
    scale = colour_scale(densities)
    return colormaps[_COLOURS](scale(np.maximum(values, scale.vmin or 0)))[:, :3]
