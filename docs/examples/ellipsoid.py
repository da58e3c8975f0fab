"""An ellipsoid with semi-axes 1, 0.7 and 0.5."""

import numpy as np

domain = "sphere"


def embedding(u, v):
    return np.sin(u) * np.cos(v), 0.7 * np.sin(u) * np.sin(v), 0.5 * np.cos(u)
