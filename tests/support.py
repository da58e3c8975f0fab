"""Objects built from the real configs."""

import math
from functools import cache
from pathlib import Path

import pytest
import torch

from datamodules.download import data_folder
from experiments.build import compose_settings, instantiate
from experiments.launch import CONF

ROOT = Path(__file__).parent.parent
INPUTS = ROOT / "tests" / "inputs"
ELLIPSOID = ROOT / "docs" / "examples" / "ellipsoid.py"


def options(group):
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def manifold_overrides(name):
    return [f"+manifold={name}"] + [f"manifold.path={ELLIPSOID}"] * (name == "surface")


@cache
def manifold_named(name, *overrides):
    return instantiate(
        "manifold", compose_settings(*manifold_overrides(name), *overrides)["manifold"]
    )


def needs_data(file):
    reason = f"{file} is not in RNSDE_DATA ({data_folder()})"
    return pytest.mark.skipif(not (data_folder() / file).is_file(), reason=reason)


def quadrature(manifold, cells=20_000):
    """Points and their areas, on a 2-D manifold."""
    atlas = manifold.atlas
    q = atlas.grid(atlas.grid_shape(cells)).flatten(0, 1)
    chart = atlas.first_chart(q)
    cell = math.prod(high - low for low, high in atlas.bounds) / len(q)
    return atlas.point(q, chart), atlas.geometry(q, chart).log_volume.exp() * cell


def cloud(manifold, count, sigma, centre=None):
    """A tangent Gaussian around one point."""
    centre = manifold.uniform(1) if centre is None else centre
    x = centre.expand(count, -1)
    noise = torch.randn(count, manifold.noise_dim, dtype=x.dtype)
    return manifold.expmap(x, sigma * manifold.tangent(x, noise))


def approx(expected, **tolerances):
    """pytest's, for a tensor of one number."""
    return pytest.approx(float(expected), **tolerances)
