"""What was computed for a mesh before."""

import contextlib
import hashlib
import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor

from rnsde_lightning.files import replacing


def cached(
    name: str, vertices: Tensor, faces: Tensor, compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, Tensor]:
    """Kept in RNSDE_CACHE, or else the user's cache. A changed `compute` needs a new name."""
    folder = Path(os.environ.get("RNSDE_CACHE") or user_cache_path("rnsde-lightning")).expanduser()
    key = hashlib.sha256(vertices.numpy().tobytes() + faces.numpy().tobytes()).hexdigest()
    path = folder / "meshes" / f"{key[:32]}.{name}.npz"
    try:
        with np.load(path) as saved:
            arrays = dict(saved)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        arrays = compute()
        # A folder that cannot be written to costs only time.
        with contextlib.suppress(OSError), replacing(path) as scratch:
            np.savez(scratch, allow_pickle=False, **arrays)
    return {key: torch.from_numpy(array) for key, array in arrays.items()}
