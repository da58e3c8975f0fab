"""Geodesic distances from a few hundred vertices, by the heat method (Crane et al., 2013)."""

import numpy as np
from scipy.spatial.distance import cdist

_LANDMARKS = 512
# Between landmarks closer than this many covering radii, the chord is the better distance.
_NEAR = 2.5


def landmark_tables(vertices: np.ndarray, faces: np.ndarray) -> dict[str, np.ndarray]:
    """Landmarks are spread by always taking the farthest vertex.

    Returns:
        `excess` [v, landmarks] of the squared distance over the squared chord, the `landmarks`,
        the one `nearest` to each face, and which pairs of them `are_far`.
    """
    from potpourri3d import MeshHeatMethodDistanceSolver

    size = np.linalg.norm(np.ptp(vertices, axis=0))
    solver = MeshHeatMethodDistanceSolver((vertices - vertices[0]) / size, faces, t_coef=2.0)
    distances = np.empty((len(vertices), _LANDMARKS), np.float32)
    landmarks, reach = [], np.full(len(vertices), np.inf)
    for column in distances.T:
        landmarks.append(int(reach.argmax()))
        column[:] = size * solver.compute_distance(landmarks[-1])
        chords = np.linalg.norm(vertices - vertices[landmarks[-1]], axis=1)
        reach = np.minimum(reach, np.maximum(column, chords))
    between = distances[landmarks]
    return {
        "landmarks": np.array(landmarks),
        "nearest": distances.argmin(1)[faces[:, 0]],
        "are_far": between + between.T > 2 * _NEAR * reach.max(),
        "excess": distances**2 - cdist(vertices, vertices[landmarks], "sqeuclidean").astype("f4"),
    }
