"""Routes: scores on unseen vessels, and the speed of reading and predicting."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import rnsde_lightning as rl
from datamodules.download import data_folder
from experiments.benchmarks.runs import Table, run_all
from experiments.benchmarks.timing import best_time
from experiments.build import build_data, compose_settings

# The ODEs' sizes, optimizer and batch were chosen on the validation tracks of `vessels`.
_MODELS = {
    "rnsde": "",
    "latent_ode": "data.batch_size=256",
    "ode_rnn": "data.batch_size=256",
    "analogues": "",
    "geodesic": "",
}
_COLUMNS = {
    "forecast/error_km": ("Forecast error", ".4g"),
    "forecast/energy_km": ("Forecast energy", ".4g"),
    "forecast/coverage90": ("Forecast coverage", ".1%"),
    "reconstruct/error_km": ("Gap error", ".4g"),
    "reconstruct/energy_km": ("Gap energy", ".4g"),
    "reconstruct/mge": ("Gap MGE", ".2e"),
    "reconstruct/coverage90": ("Gap coverage", ".1%"),
}
_COASTAL = "ais_virginia_beach.csv.gz"


def vessels(folder: Path) -> Table:
    return _scores(folder, "data=vessels budget.seconds=280", splits=1)


def storms(folder: Path) -> Table:
    return _scores(folder, "data=hurricanes budget.seconds=150", splits=1)


def coastal(folder: Path) -> Table:
    """The file has no published address, so it must be in RNSDE_DATA."""
    data = f"data=tracks data.path={data_folder() / _COASTAL}"
    return _scores(folder, f"{data} budget.seconds=150", splits=4)


def _scores(folder: Path, shared: str, splits: int) -> Table:
    """Means over the splits, with the same budget on one core for every model."""
    cases = [(model, seed) for model in _MODELS for seed in range(splits)]
    jobs = [f"{shared} model={model} {_MODELS[model]} seed={seed}" for model, seed in cases]
    results = run_all(folder, jobs, one_core=True)
    means = results.groupby(np.array([model for model, _ in cases]), sort=False).mean()
    return [
        {"Model": f"`{model}`"}
        | {title: f"{row[f'test/{key}']:{style}}" for key, (title, style) in _COLUMNS.items()}
        for model, row in means.iterrows()
    ]


def route_calls(folder: Path) -> Table:
    """On synthetic lanes, written as an AIS file."""
    folder.mkdir(parents=True)
    model = rl.fit_routes(_lanes(400, 96), rl.Sphere(), steps=20, progress_bar=False)
    model.save(folder / "model.ckpt")
    timed = {}
    for count in (1, 1000):
        fixes, path = _lanes(count, 64), folder / f"known_{count}.csv"
        is_known = fixes.groupby("track").cumcount() < 32
        fixes[is_known].to_csv(path, index=False)
        size = f"{count:,} × 100 × 32"
        timed["`predict`", size] = partial(model.predict, fixes[is_known], fixes[~is_known])
        arguments = f"checkpoint={folder} data.path={path} output={folder}/paths.parquet"
        timed["`rnsde predict` to Parquet", size] = _command("predict", arguments, "overwrite=true")
    for count in (10, 10_000):
        path = folder / f"ais_{count}.csv"
        _lanes(count, 100).to_csv(path, index=False)
        timed["`rnsde describe`", f"{100 * count:,} rows"] = _command(
            "describe", f"data=tracks data.path={path}"
        )
    return [
        {"Call": name, "Size": size, "Seconds": f"{best_time(call, 2):.3g}"}
        for (name, size), call in timed.items()
    ]


def _lanes(count: int, fixes: int) -> pd.DataFrame:
    settings = compose_settings("data=lanes", f"data.size={count}", f"data.fixes={fixes}")
    points, times, tracks, _ = build_data(settings).observations.reports()
    lat, lon = rl.Sphere().to_coordinates(points).T.numpy().round(5)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta((3600 * times).round(), unit="s")
    return pd.DataFrame({"track": tracks.astype(str), "time": dates, "lat": lat, "lon": lon})


def _command(name: str, *overrides: str) -> partial:
    line = [sys.executable, "-m", f"experiments.{name}", *" ".join(overrides).split()]
    return partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)
