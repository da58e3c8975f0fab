"""The manifolds that calls and commands are timed on."""

from pathlib import Path

from experiments.launch import CONF

MANIFOLDS = tuple(sorted(path.stem for path in (CONF / "manifold").glob("*.yaml")))
#: Of training, for a model that is only to be timed.
STEPS = 200

_SURFACE = """import numpy as np

domain = "sphere"


def embedding(u, v):
    return 1.3 * np.sin(u) * np.cos(v), np.sin(u) * np.sin(v), 0.8 * np.cos(u)
"""


def overrides(name: str, folder: Path) -> list[str]:
    """A surface needs a file, which is written to the folder."""
    if name != "surface":
        return [f"manifold={name}"]
    (folder / "ellipsoid.py").write_text(_SURFACE)
    return ["manifold=surface", f"manifold.path={folder / 'ellipsoid.py'}"]
