"""From a mesh as it comes to one connected surface."""

import io
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rnsde_lightning.errors import InputError, require_choice

MOST_FACES = 500_000
# Features and distances live on vertices, so a coarser mesh has its faces split.
_FEWEST_FACES = 2000
# Vertices this close, as a share of the mesh's size, are one.
_WELD = 1e-7

Arrays = tuple[np.ndarray, np.ndarray]


def read_mesh(path: Path) -> Arrays:
    """Vertices [v, 3] and triangles [f, 3]."""
    import trimesh

    kind = path.suffix.lower()
    require_choice("mesh format", kind, (".obj", ".ply", ".stl", ".off"))
    if not path.is_file():
        raise InputError(f"There is no mesh at {path}. Check manifold.path.")
    try:
        # From bytes, so that it opens none of the materials and textures that the file names.
        content = io.BytesIO(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        mesh = trimesh.load_mesh(content, kind[1:], process=False, skip_materials=True)
    except Exception as error:
        raise InputError(f"Cannot read {path} as a mesh: {error!r}") from error
    return np.asarray(mesh.vertices), np.asarray(mesh.faces)


def example_mesh() -> Arrays:
    """A ball with lobes."""
    import trimesh

    ball = trimesh.creation.icosphere(4)
    x, y, z = ball.vertices.T
    return ball.vertices * (0.8 + 0.5 * x**2 + 1.2 * x * y * z)[:, None], np.asarray(ball.faces)


def clean(vertices: np.ndarray, faces: np.ndarray, largest_part: bool) -> Arrays:
    """Welds equal vertices, and drops unused ones and repeated or collapsed faces."""
    import trimesh

    if faces.ndim != 2 or faces.shape[1] != 3 or not len(faces) or vertices.shape[1:] != (3,):
        raise InputError("The mesh has no triangles.")
    if len(faces) > MOST_FACES:
        raise InputError(
            f"The mesh has {len(faces):,} faces, and the limit is {MOST_FACES:,}. Simplify it."
        )
    if faces.min() < 0 or faces.max() >= len(vertices) or not np.isfinite(vertices[faces]).all():
        raise InputError("Some faces of the mesh have a vertex that is missing or not finite.")
    vertices, faces = _used(vertices.astype(np.float64), faces)
    unit = _WELD * np.linalg.norm(np.ptp(vertices, axis=0)) or 1.0
    _, firsts, labels = np.unique(
        ((vertices - vertices.min(0)) / unit).round(),
        axis=0,
        return_index=True,
        return_inverse=True,
    )
    faces = firsts[labels.ravel()][faces]
    faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    faces = faces[np.sort(np.unique(np.sort(faces), axis=0, return_index=True)[1])]
    areas = trimesh.triangles.area(vertices[faces])
    if not areas.sum() > unit**2:
        raise InputError("The mesh has no area.")
    vertices, faces = _used(vertices, faces[_one_part(faces, areas, largest_part)])
    while len(faces) < _FEWEST_FACES:
        vertices, faces = trimesh.remesh.subdivide(vertices, faces)
    return vertices, faces


def twins(faces: np.ndarray) -> np.ndarray:
    """For edge 3f + k, from corner k of face f to the next, its twin. On a boundary, itself."""
    ends = np.sort(np.stack([faces, np.roll(faces, -1, 1)], -1).reshape(-1, 2))
    keys = ends[:, 0].astype(np.int64) * (faces.max() + 1) + ends[:, 1]
    if crowded := int((np.unique(keys, return_counts=True)[1] > 2).sum()):
        raise InputError(
            f"{crowded} edges of the mesh join more than two faces, so a path has no one way on. "
            "Remove the extra faces, as with MeshLab's Repair non Manifold Edges."
        )
    order, twin = np.argsort(keys), np.arange(len(keys))
    (paired,) = np.nonzero(np.diff(keys[order]) == 0)
    twin[order[paired]], twin[order[paired + 1]] = order[paired + 1], order[paired]
    return twin


def _used(vertices: np.ndarray, faces: np.ndarray) -> Arrays:
    used, renumbered = np.unique(faces, return_inverse=True)
    return vertices[used], renumbered.reshape(faces.shape)


def _one_part(faces: np.ndarray, areas: np.ndarray, largest_part: bool) -> np.ndarray:
    links = np.arange(faces.size) // 3, twins(faces) // 3
    parts = connected_components(coo_array((np.ones(faces.size), links)), directed=False)[1]
    shares = np.bincount(parts, areas) / areas.sum()
    if (count := int((shares > 1e-9).sum())) > 1 and not largest_part:
        raise InputError(
            f"The mesh has {count} parts that share no edge, and no path leads between them. Join "
            f"them, or keep {shares.max():.0%} of the area with manifold.largest_part=true."
        )
    return parts == shares.argmax()
