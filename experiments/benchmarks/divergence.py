"""The Sinkhorn divergence and its gradient, from small clouds to very large ones."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

import rnsde_lightning as rl
from experiments.benchmarks import Table
from experiments.benchmarks.clouds import PAIRS, SPHERE, pair_of_clouds
from experiments.benchmarks.peers import require_peers
from experiments.benchmarks.timing import best_time, call_cost, figures, time_once
from experiments.build import build_data, compose_settings
from rnsde_lightning.devices import choose_device
from rnsde_lightning.tensors import normal, resample, seeded

_EPSILON = 0.002
_CLUSTER, _TORUS = "One tight cluster", "Protein angles, on the torus"
_CASES = [
    *((pair, 5000) for pair in PAIRS),
    *((pair, 100_000) for pair in (*PAIRS, _CLUSTER, _TORUS)),
    (PAIRS[1], 1_000_000),
]
_SMALL, _MOST_FOR_GEOMLOSS = 5000, 100_000
# The factor by which GeomLoss lowers its blur at each step: its default, and a slow one.
_SCALINGS = 0.5, 0.99


def divergence(folder: Path, cases: Sequence[tuple[str, int]] = _CASES) -> Table:
    """Seconds. GeomLoss has no tolerance, so each of its schedules comes with its value's error."""
    require_peers("geomloss", "pykeops")
    rows, is_on_cpu = [], choose_device(None).type == "cpu"
    for pair, size in cases:
        ours = call_cost(_ours, pair, size) if is_on_cpu else _warm_time(_ours(pair, size))
        rows.append({"Clouds": pair, "Points": f"{size:,}", "Ours": str(ours)})
        if size <= _MOST_FOR_GEOMLOSS:
            # A CPU would take hours over the slow schedule.
            rows[-1] |= _geomloss(pair, size, _SCALINGS[: 1 if is_on_cpu else None])
        print(rows[-1], file=sys.stderr, flush=True)
    return rows


def _warm_time(call: Callable[[], object]) -> str:
    call()
    return figures(best_time(call))


def _ours(pair: str, size: int) -> Callable[[], object]:
    manifold, x, y = _clouds(pair, size)
    return lambda: rl.sinkhorn_divergence(manifold, x, y, _EPSILON).backward()


def _geomloss(pair: str, size: int, scalings: Sequence[float]) -> dict[str, str]:
    """Its fastest backend, on its own cost: half the squared chord, or the unwrapped angles."""
    from geomloss import SamplesLoss

    (_, x, y), cells = _clouds(pair, size), {}
    converged = rl.sinkhorn_divergence(rl.Euclidean(x.shape[1]), x.detach(), y, _EPSILON)
    backends = ["multiscale", *["online", "tensorized"] * (x.is_cuda and size <= _SMALL)]
    for scaling in scalings:
        losses = (SamplesLoss(blur=_EPSILON**0.5, scaling=scaling, backend=b) for b in backends)
        seconds, value = min(_timed(loss, x, y) for loss in losses)
        cells[f"GeomLoss, scaling {scaling}"] = f"{figures(seconds)} ({value / converged - 1:+.1%})"
    return cells


def _timed(loss: Callable[..., Tensor], x: Tensor, y: Tensor) -> tuple[float, float]:
    """The seconds for the value and its gradient, and the value."""

    def run(count: int | None = None) -> float:
        (value := loss(x[:count], y[:count])).backward()
        return value.item()

    # KeOps compiles at the first call, which is not timed.
    run(2000)
    seconds, value = time_once(run)
    return best_time(run) if seconds < 1 else seconds, value


def _clouds(pair: str, size: int) -> tuple[rl.Manifold, Tensor, Tensor]:
    manifold: rl.Manifold = SPHERE
    if pair in PAIRS:
        clouds = list(pair_of_clouds(pair, size))
    else:
        centres, spread = [torch.tensor([[side, 0.0, 1.0]]) for side in (0.0, 0.1)], 0.05
        if pair == _TORUS:
            data = build_data(compose_settings("manifold=flat_torus", "data=protein"))
            manifold, spread = data.manifold, 0.01
            centres = list(data.observations.points.chunk(2))
        clouds = [resample(each, size, seeded(index)) for index, each in enumerate(centres)]
        clouds = [x + spread * normal(x.shape, x, seeded(i, 1)) for i, x in enumerate(clouds)]
    x, y = (manifold.projx(cloud).float().to(choose_device(None)) for cloud in clouds)
    return manifold, x.requires_grad_(), y
