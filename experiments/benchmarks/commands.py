"""Whole commands, from start-up to exit."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from experiments.benchmarks import Table
from experiments.benchmarks.manifolds import MANIFOLDS, STEPS, overrides
from experiments.benchmarks.timing import command_cost, figures
from experiments.folder import DATA, METRICS, Folder

_FIXES_A_VESSEL = 1000


def commands(folder: Path, manifolds: Sequence[str] = MANIFOLDS) -> Table:
    """Seconds (peak GB) on each manifold's default data."""
    rows: dict[str, dict[str, str]] = {}
    for name in manifolds:
        chosen, run = overrides(name, folder), folder / name / "run"
        few, many, scored = (run.parent / f"{file}.csv" for file in ("few", "many", "scored"))
        model, training = f"checkpoint={run}", (f"budget.steps={STEPS}", "logger.mode=offline")
        lines = {
            f"`run`, {STEPS} steps": ("run", *chosen, *training, f"hydra.run.dir={run}"),
            "`evaluate`, no figures": (
                "evaluate",
                model,
                "figures=false",
                f"hydra.run.dir={run}_again",
            ),
            "`predict`, 1,000 samples": ("predict", model, "samples=1000", f"output={few}"),
            "`predict`, 100,000 samples": ("predict", model, "samples=100000", f"output={many}"),
            "`predict`, 1,000 densities": (
                "predict",
                model,
                f"data.path={few}",
                f"output={scored}",
            ),
            "`describe`, 100,000 rows": ("describe", *chosen, "data=points", f"data.path={many}"),
            "`compare`": ("compare", str(run), "--no-wandb"),
        }
        for title, line in lines.items():
            rows.setdefault(title, {"Command": title})[name] = str(command_cost(*line))
    return list(rows.values())


def default(folder: Path) -> Table:
    """`make run`, and its parts by the times of the files that it writes."""
    helping, started = command_cost("run", "--help"), time.time()
    running = command_cost("run", "logger.mode=offline", f"hydra.run.dir={folder}")
    ready, scored = ((folder / name).stat().st_mtime for name in (DATA, METRICS))
    drawn = max(path.stat().st_mtime for path in (folder / "figures").iterdir())
    training = Folder(folder).read(METRICS)["train_seconds"]
    parts = {
        "Start-up and data": ready - started,
        "Training": training,
        "Scoring, and starting W&B": scored - ready - training,
        "Figures": drawn - scored,
    }
    return [
        {"Command": "`--help`", "Seconds": figures(helping.seconds)},
        {"Command": "`make run`", **running.cells()},
        *({"Command": f"· {name}", "Seconds": figures(seconds)} for name, seconds in parts.items()),
    ]


def parallel(folder: Path) -> Table:
    sweep = ["seed=0,1", "budget.steps=800", "trainer.threads=1", "figures=false", "logger=none"]
    launchers = {"One after the other": "basic", "Side by side": "joblib"}
    return [
        {"Two jobs": name}
        | command_cost(
            "run",
            f"hydra/launcher={launcher}",
            f"hydra.sweep.dir={folder / launcher}",
            *sweep,
            "-m",
        ).cells()
        for name, launcher in launchers.items()
    ]


def reading(folder: Path) -> Table:
    rows = []
    for count in (10**6, 10**7):
        _write_ais(path := folder / "ais.csv", count)
        cost = command_cost("describe", "data=tracks", f"data.path={path}").cells()
        rows.append({"Rows": f"{count:,}", "File, GB": f"{path.stat().st_size / 1e9:.2f}", **cost})
        path.unlink()
    return rows


def _write_ais(path: Path, count: int) -> None:
    """NOAA's 17 columns, in order of time."""
    random, vessels = np.random.default_rng(0), count // _FIXES_A_VESSEL
    places, speeds = random.uniform([25, -95], [45, -65], (vessels, 2)), np.zeros((vessels, 2))
    names = {"VesselName": "EXAMPLE VESSEL", "IMO": "IMO0000000", "CallSign": "WXY1234"}
    numbers = "SOG COG Heading VesselType Status Length Width Draft Cargo TransceiverClass"
    with path.open("wb") as file:
        for fix in range(_FIXES_A_VESSEL):
            speeds = 0.99 * speeds + random.normal(0, 2e-4, speeds.shape)
            places += speeds
            seconds = 1_700_000_000 + 80 * fix + random.integers(0, 20, vessels)
            columns = {
                "MMSI": 360_000_000 + np.arange(vessels),
                "BaseDateTime": seconds.astype("datetime64[s]"),
                "LAT": places[:, 0].round(5),
                "LON": places[:, 1].round(5),
                **{name: pa.repeat(text, vessels) for name, text in names.items()},
                **dict.fromkeys(numbers.split(), random.integers(0, 999, vessels)),
            }
            options = csv.WriteOptions(include_header=fix == 0, quoting_style="none")
            csv.write_csv(pa.table(columns), file, options)
