"""Brownian motion on the sphere, beside geomstats."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import rnsde_lightning as rl
from experiments.benchmarks import Table
from experiments.benchmarks.peers import require_peers
from experiments.benchmarks.timing import best_time, figures

_STEPS = 100
_START = (1.0, 0.0, 0.0)


def brownian(folder: Path) -> Table:
    """Milliseconds for 100 steps, and in brackets the mean of x₁·x₀, which should be 1/e."""
    require_peers("geomstats")
    # geomstats 2.8 imports a name that NumPy 2.4 has dropped.
    vars(np).setdefault("trapz", np.trapezoid)
    walks: dict[str, Callable[[int], Any]] = {
        "Ours": _ours,
        "geomstats": _by_its_exp,
    }
    return [
        {"Paths": f"{count:,}"}
        | {
            name: f"{figures(1e3 * best_time(partial(walk, count)))} ({walk(count).mean():.3f})"
            for name, walk in walks.items()
        }
        for count in (100, 2000, 100_000)
    ]


def _ours(count: int) -> Any:
    return rl.simulate(rl.Sphere(), np.tile(np.array(_START, "f"), (count, 1)), steps=_STEPS).end[
        :, 0
    ]


def _by_its_exp(count: int) -> Any:
    """The same walk. Its own `BrownianMotion` needs a chart, and fails in its sphere's."""
    from geomstats.geometry.hypersphere import Hypersphere

    sphere, random, x = Hypersphere(2), np.random.default_rng(), np.tile(_START, (count, 1))
    for _ in range(_STEPS):
        x = sphere.metric.exp(sphere.to_tangent(random.normal(0, _STEPS**-0.5, x.shape), x), x)
    return x[:, 0]
