"""Earthquakes: how soon each model is good, and how fast it then samples and scores."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import rnsde_lightning as rl
from experiments.benchmarks import Table, command_line
from experiments.benchmarks.timing import best_time, call_cost, figures
from experiments.build import build_data, compose_settings
from experiments.folder import METRICS, Folder
from rnsde_lightning.evaluation import sampler_w2
from rnsde_lightning.models import DensityModel
from rnsde_lightning.models.density import DEFAULT_PATHS
from rnsde_lightning.populations import Split
from rnsde_lightning.tensors import resample, seeded

# The baselines' default sizes suit one minute, so here they are larger and learn more slowly.
_RUNS = {
    "rnsde_10": ("rnsde", 10, ""),
    "rnsde": ("rnsde", 30, ""),
    "flow_matching": ("flow_matching", 600, "model.width=160 optimizer.lr=4e-3"),
    "rcpm": ("rcpm", 600, "model.blocks=16 optimizer.lr=1e-2"),
    "emsre": ("emsre", 600, "model.blocks=128 optimizer.lr=0.1"),
    "mcnf": ("mcnf", 600, "optimizer.lr=1e-2"),
}
_GOOD_W2 = 1.1
_SAMPLES, _QUERIES, _MANY = 60_000, 10_000, 10**6
_CONVERGED_PATHS, _DISTILLED = 4096, 400_000


def race(folder: Path) -> Table:
    """Every model trains on one core."""
    rows = []
    for name, (model, _, settings) in _RUNS.items():
        metrics = Folder(_finished(folder, name)).read(METRICS)
        rows.append(
            {
                "Model": f"`{model}`",
                "Settings": settings and f"`{settings}`",
                "Seconds": figures(metrics["train_seconds"]),
                "Test NLL": f"{metrics['test/nll']:.3f}",
                "Mass": f"{metrics['test/mass']:.3f}",
                "W2 / floor": f"{metrics['test/w2'] / metrics['test/w2_floor']:.2f}",
            }
        )
    return rows


def sampling(folder: Path) -> Table:
    """With the checkpoints of `race`. Flow matching also runs with as few steps as W2 allows."""
    ours, flow = (_model(_finished(folder, name)) for name in ("rnsde", "flow_matching"))
    assert isinstance(ours, rl.RNSDE)
    assert isinstance(flow, rl.FlowMatching)
    rows = [
        _sampler_row("`rnsde`", ours, len(ours.steps())),
        _sampler_row("`rnsde`, `quick()`", ours.quick(), len(ours.quick().steps())),
        _sampler_row(f"`kde` of {_DISTILLED:,} of its samples", _distilled(ours), 0),
        _sampler_row("`flow_matching`", flow, 4 * int(flow.steps)),
    ]
    for steps in count(1):
        flow.steps.fill_(steps)
        if _w2_ratio(flow) <= _GOOD_W2:
            break
    # So few steps do not keep the flow's mass at 1, so its NLL would mean nothing.
    return [
        *rows,
        _sampler_row("`flow_matching`, fewest steps", flow, 4 * steps) | {"Test NLL": ""},
    ]


def queries(folder: Path) -> Table:
    """With the `rnsde` checkpoint of `race`."""
    run = _finished(folder, "rnsde")
    model, test = _model(run), _split().test.points[0]
    converged = model.log_prob(test, paths=_CONVERGED_PATHS).mean()
    shortfall = f"{converged - model.log_prob(test).mean():.3f}"
    return [
        {"Call": "`log_prob`", "Points": f"{_QUERIES:,}"}
        | call_cost(_prepare, run, _QUERIES, DEFAULT_PATHS).cells()
        | {f"Nats below {_CONVERGED_PATHS:,} paths": shortfall},
        {"Call": "`log_prob`, `paths=4`", "Points": f"{_MANY:,}"}
        | call_cost(_prepare, run, _MANY, 4).cells(),
        {"Call": "`sample`", "Points": f"{_MANY:,}"} | call_cost(_prepare, run, _MANY, 0).cells(),
    ]


def _prepare(run: Path, size: int, paths: int) -> Callable[[], object]:
    if paths == 0:
        return partial(_model(run).sample, size)
    return partial(
        _model(run).log_prob, resample(_split().test.points[0], size, seeded(0)), paths=paths
    )


def _finished(folder: Path, name: str) -> Path:
    """The run's folder, which the three tables share."""
    (model, seconds, settings), path = _RUNS[name], folder.parent / "race" / name
    if METRICS not in Folder(path):
        line = (
            f"data=earthquake model={model} budget.seconds={seconds} {settings} trainer.threads=1"
        )
        arguments = *line.split(), "figures=false", "logger=none", f"hydra.run.dir={path}"
        subprocess.run(command_line("run", *arguments), check=True, stdout=sys.stderr)
    return path


def _model(run: Path) -> DensityModel:
    model = rl.load(run)
    assert isinstance(model, DensityModel)
    return model


def _split() -> Split:
    return build_data(compose_settings("data=earthquake")).split


def _distilled(model: DensityModel) -> DensityModel:
    samples = model.sample(_DISTILLED, seed=0)
    return rl.fit(samples, model.manifold, model=rl.KDE(model.manifold), progress_bar=False)


def _w2_ratio(model: DensityModel) -> float:
    split = _split()
    train, test = (part.points[0].to(model.device) for part in (split.train, split.test))
    w2, floor = sampler_w2(model.manifold, partial(model.sample, seed=0), train, test)
    return w2 / floor


def _sampler_row(name: str, model: DensityModel, evaluations: int) -> dict[str, str]:
    return {
        "Sampler": name,
        "Network calls": str(evaluations),
        "W2 / floor": f"{_w2_ratio(model):.2f}",
        "Test NLL": f"{-model.log_prob(_split().test.points[0]).mean():.3f}",
        "Points a second": figures(
            round(_SAMPLES / best_time(partial(model.sample, _SAMPLES)), -2)
        ),
    }
