"""Whole commands, from start-up to exit."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from experiments.benchmarks import Table, command_line

_FIXES_A_VESSEL = 1000


def default(folder: Path) -> Table:
    runs = {
        "`--help`": ["--help"],
        "`make run`": ["logger.mode=offline", f"hydra.run.dir={folder}"],
    }
    return [{"Command": name, **_cost("run", *arguments)} for name, arguments in runs.items()]


def parallel(folder: Path) -> Table:
    sweep = ["seed=0,1", "budget.steps=800", "trainer.threads=1", "figures=false", "logger=none"]
    launchers = {"One after the other": "basic", "Side by side": "joblib"}
    return [
        {"Two jobs": name}
        | _cost(
            "run",
            f"hydra/launcher={launcher}",
            f"hydra.sweep.dir={folder / launcher}",
            *sweep,
            "-m",
        )
        for name, launcher in launchers.items()
    ]


def reading(folder: Path) -> Table:
    rows = []
    for count in (10**6, 10**7):
        _write_ais(path := folder / "ais.csv", count)
        cost = _cost("describe", "data=tracks", f"data.path={path}")
        rows.append({"Rows": f"{count:,}", "File, GB": f"{path.stat().st_size / 1e9:.2f}", **cost})
        path.unlink()
    return rows


def _cost(name: str, *arguments: str) -> dict[str, str]:
    started = time.perf_counter()
    child = subprocess.Popen(command_line(name, *arguments), stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, child.args)
    seconds, peak = time.perf_counter() - started, usage.ru_maxrss * 1024
    return {"Seconds": f"{seconds:.3g}", "Peak memory, GB": f"{peak / 1e9:.2f}"}


def _write_ais(path: Path, count: int) -> None:
    """NOAA's 17 columns, in order of time. It is written in parts, to keep this process small."""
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
