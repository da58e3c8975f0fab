"""Our Sinkhorn beside POT's fastest one that converges."""

import math
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import ot
import torch
from torch import Tensor

import rnsde_lightning as rl
from experiments.benchmarks.timing import best_time
from experiments.build import build_data, compose_settings
from rnsde_lightning.tensors import seeded, subsample

_TOLERANCE = 1e-3
_METHODS = (
    "sinkhorn",
    "sinkhorn_stabilized",
    "sinkhorn_epsilon_scaling",
    "sinkhorn_log",
    "greenkhorn",
)
_PROBE_ITERATIONS = 20


def sinkhorn(folder: Path) -> list[dict[str, str]]:
    """Uniform points against fires, with the geodesic cost given as a matrix."""
    sphere, rows = rl.Sphere(), []
    fires = build_data(compose_settings("data=fire")).observations.points
    for size, epsilon in product((512, 2048), (0.01, 0.002)):
        generator = seeded(size)
        cost = sphere.cost(
            sphere.uniform(size, generator, torch.float64), subsample(fires, size, generator)
        )
        theirs, name, error = _fastest_of_pot(cost, epsilon)
        solve = partial(rl.sinkhorn, cost.float(), epsilon, error)
        result = solve()
        plan = ((result.f.double()[:, None] + result.g - cost) / epsilon).exp() / size**2
        ours = best_time(solve)
        rows.append(
            {
                "n": str(size),
                "ε": str(epsilon),
                "Ours, ms": f"{1e3 * ours:.1f}",
                "POT, ms": f"{1e3 * theirs:.0f}",
                "Ratio": f"{theirs / ours:.0f}",
                "POT's fastest": name,
                "Errors, ours and POT's": f"{_error(plan):.1e}, {error:.1e}",
            }
        )
    return rows


def _error(plan: Any) -> float:
    plan = np.asarray(plan, dtype=np.float64)
    return float(sum(np.abs(plan.sum(axis) - 1 / len(plan)).sum() for axis in (0, 1)))


def _fastest_of_pot(cost: Tensor, epsilon: float) -> tuple[float, str, float]:
    """Its time, name and error. A rival gets as many iterations as fit in the best time so far."""
    best = (math.inf, "", _TOLERANCE)
    for method, dtype, backend in product(
        _METHODS, (torch.float64, torch.float32), ("NumPy", "torch")
    ):
        arrays = torch.full((len(cost),), 1 / len(cost), dtype=dtype), cost.to(dtype)
        weights, matrix = arrays if backend == "torch" else (array.numpy() for array in arrays)
        # POT stops on the L2 error, which this threshold puts at an L1 error near the tolerance.
        threshold = _TOLERANCE / math.sqrt(len(cost))
        solve = partial(ot.sinkhorn, weights, weights, matrix, epsilon, method, stopThr=threshold)
        with warnings.catch_warnings(action="ignore"):
            limit = 50_000
            if best[0] < math.inf:
                # An iteration of ε-scaling is a whole inner solve.
                probe = 1 if "scaling" in method else _PROBE_ITERATIONS
                each = best_time(partial(solve, numItermax=probe), 1) / probe
                limit = max(1, min(limit, int(2 * best[0] / each)))
            solve = partial(solve, numItermax=limit)
            if (error := _error(solve())) <= 1.1 * _TOLERANCE:
                name = f"`{method}`, {backend}, {str(dtype).removeprefix('torch.')}"
                best = min(best, (best_time(solve, 2), name, error))
    return best
