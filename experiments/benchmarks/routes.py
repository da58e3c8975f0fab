"""Routes: the speed of reading and predicting."""

import subprocess
from functools import partial
from pathlib import Path

import pandas as pd

import rnsde_lightning as rl
from experiments.benchmarks import Table, command_line
from experiments.benchmarks.timing import best_time
from experiments.build import build_data, compose_settings


def route_calls(folder: Path) -> Table:
    """On synthetic lanes, written as an AIS file."""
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
    _lanes(10, 100).to_csv(path := folder / "ais.csv", index=False)
    timed["`rnsde describe`", "1,000 rows"] = _command("describe", f"data=tracks data.path={path}")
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
    line = command_line(name, *" ".join(overrides).split())
    return partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)
