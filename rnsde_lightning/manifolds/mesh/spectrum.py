"""The slowest modes of a mesh's Laplacian."""

import numpy as np
from scipy.sparse import coo_array, diags_array
from scipy.sparse.linalg import eigsh
from torch import Tensor

from rnsde_lightning.manifolds.mesh.layout import Layout

_MODES = 24


def slowest_modes(faces: Tensor, layout: Layout) -> dict[str, np.ndarray]:
    """By linear finite elements: `rates` [k], and `modes` [v, k] of mean 0 and mean square 1."""
    area = float(layout.areas.sum())
    # The weights' columns stand opposite the edges, and their first two rows are their gradients.
    slopes, corners = layout.weights[:, :2].roll(-1, -1), faces.numpy()
    local = (slopes.mT @ slopes * layout.areas[:, None, None]).numpy()
    where = corners.repeat(3, 1).ravel(), np.tile(corners, 3).ravel()
    stiffness = coo_array((local.ravel(), where)).tocsc()
    masses = np.bincount(corners.ravel(), layout.areas.numpy().repeat(3) / (3 * area))
    start = np.random.default_rng(0).random(len(masses))
    rates, modes = eigsh(stiffness, _MODES + 1, diags_array(masses), -1.0, v0=start, tol=1e-8)
    order = rates.argsort()[1:]
    return {"rates": rates[order] / area, "modes": modes[:, order].astype(np.float32)}
