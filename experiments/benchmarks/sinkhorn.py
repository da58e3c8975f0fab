"""Our Sinkhorn beside the fastest setting of each peer that converges."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

import rnsde_lightning as rl
from experiments.benchmarks import Table
from experiments.benchmarks.clouds import PAIRS, SPHERE, pair_of_clouds
from experiments.benchmarks.peers import Peer, plan_of, sinkhorn_peers
from experiments.benchmarks.timing import best_time, figures, time_once
from rnsde_lightning.tensors import default_device

_TOLERANCE = 1e-3
_EPSILONS = (0.002, 0.01, 0.1)
# For each size, how many of the last size's fastest settings go on. The rest would take hours.
_SIZES = {512: None, 2048: 3, 8192: 1}
_FIRST_LIMIT, _LAST_LIMIT, _LIMIT_RATIO = 40, 10_240, 4
# A setting is given up once it has taken this many times as long as the fastest so far.
_PATIENCE = 3


class Timing(NamedTuple):
    seconds: float
    error: float
    peer: Peer


def sinkhorn(folder: Path, sizes: Sequence[int] = tuple(_SIZES)) -> Table:
    """The geodesic cost is given as a matrix. Ours solves to the error that the fastest reached."""
    rows, device = [], default_device()
    for pair, epsilon in product(PAIRS, _EPSILONS):
        peers = list(sinkhorn_peers(device))
        libraries = dict.fromkeys(peer.library for peer in peers)
        for size in sizes:
            cost, peers = SPHERE.cost(*pair_of_clouds(pair, size)).to(device), peers[: _SIZES[size]]
            ranking = _ranking(cost, epsilon, peers)
            fastest, peers = ranking[0], [timing.peer for timing in ranking]
            solve = partial(rl.sinkhorn, cost.float(), epsilon, min(fastest.error, _TOLERANCE))
            result = solve()
            error, seconds = _error(plan_of(cost, epsilon, result.f, result.g)), best_time(solve)
            times = {t.peer.library: figures(1e3 * t.seconds) for t in reversed(ranking)}
            rows.append(
                {"Clouds": pair, "ε": str(epsilon), "n": str(size), "Ours": figures(1e3 * seconds)}
                | {library: times.get(library, "") for library in libraries}
                | {"Ratio": figures(fastest.seconds / seconds), "Fastest": fastest.peer.setting}
                | {"Errors × 10⁴": f"{1e4 * error:.1f}, {1e4 * fastest.error:.1f}"}
            )
    return rows


def _error(plan: Tensor) -> float:
    return float(max((plan.double().sum(axis) - 1 / len(plan)).abs().sum() for axis in (0, 1)))


def _ranking(cost: Tensor, epsilon: float, peers: list[Peer]) -> list[Timing]:
    ranking: list[Timing] = []
    for peer in peers:
        patience = _PATIENCE * ranking[0].seconds if ranking else math.inf
        with warnings.catch_warnings(action="ignore"):
            if timing := _converged(cost, epsilon, peer, patience):
                ranking = sorted([*ranking, timing], key=lambda timing: timing.seconds)
    return ranking


def _converged(cost: Tensor, epsilon: float, peer: Peer, patience: float) -> Timing | None:
    """Raises the limit on iterations until the plan's error is within the tolerance."""
    solver = peer.prepare(cost, epsilon, _TOLERANCE)
    limit = _FIRST_LIMIT if patience < math.inf else _LAST_LIMIT
    while limit <= _LAST_LIMIT:
        # The first call compiles.
        solve = partial(solver.solve, limit)
        error = _error(solver.plan(solve()))
        if error <= 1.1 * _TOLERANCE:
            return Timing(best_time(solve, 5), error, peer)
        if not math.isfinite(error) or time_once(solve)[0] > patience:
            break
        limit *= _LIMIT_RATIO
    return None
