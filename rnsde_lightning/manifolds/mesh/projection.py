"""The nearest points of a mesh."""

import numpy as np
from scipy.spatial import KDTree

_POINTS_AT_ONCE = 5000


def nearest_points(
    vertices: np.ndarray, faces: np.ndarray, points: np.ndarray, reach: float
) -> np.ndarray:
    """Rows (x, y, z, face) for points [n, 3]. NaN for those farther away than `reach`."""
    import trimesh

    # trimesh's tolerances are absolute, and its answer for a face of no area is NaN.
    origin, unit = vertices[0], np.linalg.norm(np.ptp(vertices, axis=0)) / 1000
    scaled, queries = (vertices - origin) / unit, (points - origin) / unit
    (solid,) = np.nonzero(trimesh.triangles.area(scaled[faces]) > 1e-6)
    mesh = trimesh.Trimesh(scaled, faces[solid], process=False)
    # A far point would be compared with nearly every face.
    limit = reach / unit + mesh.edges_unique_length.max()
    (rows,) = np.nonzero(np.isfinite(queries).all(1))
    rows = rows[KDTree(scaled).query(queries[rows], distance_upper_bound=limit)[0] < limit]
    found = np.full((len(points), 4), np.nan)
    for start in range(0, len(rows), _POINTS_AT_ONCE):
        block = rows[start : start + _POINTS_AT_ONCE]
        places, distances, face = mesh.nearest.on_surface(queries[block])
        is_near = distances * unit <= reach
        found[block[is_near]] = np.column_stack([places * unit + origin, solid[face]])[is_near]
    return found
