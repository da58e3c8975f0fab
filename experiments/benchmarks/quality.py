"""Densities: held-out scores."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

import rnsde_lightning as rl
from experiments.benchmarks.runs import Table, run_all
from experiments.build import build_data, compose_settings
from rnsde_lightning.evaluation.evaluator import sampler_w2

_COLUMNS = {
    "test/nll": ("NLL", ".3f"),
    "test/nll_true": ("True NLL", ".3f"),
    "test/mass": ("Mass", ".3f"),
    "w2_ratio": ("W2 / floor", ".2f"),
    "test/held_out/w2": ("Held-out W2", ".4f"),
    "test/held_out/w2_previous": ("From previous", ".4f"),
    "test/held_out/w2_next": ("From next", ".4f"),
    "train_seconds": ("Training, s", ".0f"),
    "wall_seconds": ("Whole run, s", ".0f"),
}
_TOWN_DEGREES = 50 / 111.2


def default(folder: Path) -> Table:
    return _table(folder, "+manifold=sphere", ["model=rnsde", "model=rnsde_paper", "model=kde"])


def earthquake(folder: Path) -> Table:
    shared = "data=earthquake data.split=random budget.seconds=120"
    return _table(folder, shared, ["model=rnsde", "model=kde"], seeds=3)


def leak_free(folder: Path) -> Table:
    """The default split and budget, on the earthquakes and on a copy of them that is 50 km wide."""
    places = rl.Sphere().to_coordinates(
        build_data(compose_settings("data=earthquake")).observations.points
    )
    town = pd.DataFrame(places * _TOWN_DEGREES / 360, columns=["lat", "lon"]) + [10, 20]  # noqa: RUF005
    folder.mkdir(parents=True)
    town.to_csv(folder / "town.csv", index=False)
    variants = ["model=rnsde", "model=kde"]
    rows = _table(folder / "globe", "data=earthquake", variants)
    small = _table(folder / "town", f"data=points data.path={folder / 'town.csv'}", variants)
    return rows + [row | {"Run": f"{row['Run']}, 50 km"} for row in small]


def helix(folder: Path) -> Table:
    variants = ["model=rnsde", "model=rnsde_paper", "experiment=paper", "model=kde"]
    rows = _table(folder, "+manifold=torus budget.seconds=120", variants, one_core=True)
    data = build_data(compose_settings("+manifold=torus"))
    (train,), (test,) = data.split.train.points, data.split.test.points
    generator = torch.Generator().manual_seed(0)
    w2, floor = sampler_w2(
        data.manifold, lambda count: data.manifold.uniform(count, generator), train, test
    )
    nll = torch.tensor(data.manifold.volume).log()
    return [
        *rows,
        {"Run": "The uniform law", "NLL": f"{nll:.3f}", "W2 / floor": f"{w2 / floor:.2f}"},
    ]


def protein(folder: Path) -> Table:
    shared = "+manifold=flat_torus data=protein budget.seconds=180"
    return _table(folder, shared, ["model=rnsde", "model=kde"])


def rna(folder: Path) -> Table:
    shared = "+manifold=flat_torus data=rna data.split=random budget.seconds=600"
    return _table(folder, shared, ["model=rnsde", "model=kde"])


def hurricanes(folder: Path) -> Table:
    return _table(folder, "data=hurricane_snapshots", ["data.hold_out=4"])


def ablation(folder: Path) -> Table:
    variants = [
        "model=rnsde",
        "model.warm_start=1",
        "solver=chart_euler",
        "solver=frame_bundle",
        "model=rnsde_paper",
        "model=rnsde_paper model.gradient=generator",
        "model=rnsde_paper sinkhorn=plain",
        "experiment=paper",
    ]
    shared = "data=earthquake budget.seconds=45 figures=false"
    return _table(folder, shared, variants, seeds=3, one_core=True)


def _table(
    folder: Path, shared: str, variants: Sequence[str], seeds: int = 1, one_core: bool = False
) -> Table:
    """A row for each variant: the mean over seeds, ± their standard deviation."""
    jobs = [f"{shared} {variant} seed={seed}" for variant in variants for seed in range(seeds)]
    results = run_all(folder, jobs, one_core)
    results["w2_ratio"] = results["test/w2"] / results["test/w2_floor"]
    return [
        {"Run": f"`{variants[index]}`"} | _cells(runs)
        for index, runs in results.groupby(results.index // seeds)
    ]


def _cells(runs: pd.DataFrame) -> dict[str, str]:
    cells = {}
    for key, (title, style) in _COLUMNS.items():
        if key in runs:
            has_spread = len(runs) > 1 and not key.endswith("seconds")
            cells[title] = (
                f"{runs[key].mean():{style}}" + f" ± {runs[key].std():{style}}" * has_spread
            )
    return cells
