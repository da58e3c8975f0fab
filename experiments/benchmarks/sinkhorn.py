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
_RIVALS = list(product(_METHODS, ("float64", "float32"), ("NumPy", "torch")))
_EPSILONS = (0.01, 0.002)
_PROBE_ITERATIONS = 20
_FINALISTS = 3

Rival = tuple[str, str, str]


def sinkhorn(folder: Path) -> list[dict[str, str]]:
    """Uniform points against fires, with the geodesic cost given as a matrix."""
    sphere, rows = rl.Sphere(), []
    fires = build_data(compose_settings("data=fire")).observations.points
    rivals = dict.fromkeys(_EPSILONS, _RIVALS)
    for size, epsilon in product((512, 2048), _EPSILONS):
        generator = seeded(size)
        cost = sphere.cost(
            sphere.uniform(size, generator, torch.float64), subsample(fires, size, generator)
        )
        ranking = _rank_pot(cost, epsilon, rivals[epsilon])
        # Some of POT's methods take many minutes at the larger size, so only the best go on.
        rivals[epsilon] = [rival for *_, rival in ranking[:_FINALISTS]]
        theirs, error, (method, dtype, backend) = ranking[0]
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
                "POT's fastest": f"`{method}`, {backend}, {dtype}",
                "Errors, ours and POT's": f"{_error(plan):.1e}, {error:.1e}",
            }
        )
    return rows


def _error(plan: Any) -> float:
    plan = np.asarray(plan, dtype=np.float64)
    return float(sum(np.abs(plan.sum(axis) - 1 / len(plan)).sum() for axis in (0, 1)))


def _rank_pot(
    cost: Tensor, epsilon: float, rivals: list[Rival]
) -> list[tuple[float, float, Rival]]:
    """Times and errors of those that converge. Each gets about thrice the best time so far."""
    ranking: list[tuple[float, float, Rival]] = []
    for method, dtype, backend in rivals:
        matrix: Any = cost.to(getattr(torch, dtype))
        weights = matrix.new_full((len(cost),), 1 / len(cost))
        if backend == "NumPy":
            weights, matrix = weights.numpy(), matrix.numpy()
        # POT stops on the L2 error, which this threshold puts at an L1 error near the tolerance.
        threshold = _TOLERANCE / math.sqrt(len(cost))
        solve = partial(ot.sinkhorn, weights, weights, matrix, epsilon, method, stopThr=threshold)
        with warnings.catch_warnings(action="ignore"):
            limit = 50_000
            # An iteration of ε-scaling is a whole inner solve, and it takes 35 at the least.
            if "scaling" in method:
                limit = 35
            elif ranking:
                probe = best_time(partial(solve, numItermax=_PROBE_ITERATIONS), 1)
                limit = min(limit, 1 + int(3 * min(ranking)[0] / probe * _PROBE_ITERATIONS))
            solve = partial(solve, numItermax=limit)
            if (error := _error(solve())) <= 1.1 * _TOLERANCE:
                repeats = 1 if "scaling" in method else 2
                ranking.append((best_time(solve, repeats), error, (method, dtype, backend)))
    return sorted(ranking)
