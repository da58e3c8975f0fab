"""What `experiments.predict` writes for each kind of model."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig, OmegaConf

from datamodules.reading.observations import Reader
from datamodules.reading.reports import read_asked
from experiments.settings import Settings, check_values, instantiate
from experiments.writing import Output
from rnsde_lightning.clock import as_duration, show_duration, to_dates
from rnsde_lightning.errors import InputError, require_choice
from rnsde_lightning.models import DensityModel, RouteModel, load
from rnsde_lightning.models.route import MOST_ROWS

_KEYS = "optimizer task data checkpoint output overwrite samples seed at fill ahead step time paths"
# An interval of more than this many steps is a gap.
_SHORTEST_GAP = 1.5


def write_prediction(config: DictConfig) -> None:
    settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    for key in settings:
        require_choice("setting", key, _KEYS.split())
    check_values(settings)
    model = load(str(settings["checkpoint"]))
    is_map = model.manifold.coordinate_unit == "degrees"
    output = Output(Path(str(settings["output"])).expanduser(), settings["overwrite"], is_map)
    if isinstance(model, RouteModel):
        table, lines = _routes(model, settings)
        output.write(table, lines=lines)
    elif settings["data"].get("path") or settings["data"].get("source"):
        assert isinstance(model, DensityModel)
        table, places = _log_densities(model, settings)
        output.write(table, places)
    else:
        assert isinstance(model, DensityModel)
        count = 1000 if settings["samples"] is None else settings["samples"]
        table = _coordinates(model, model.sample(count, settings["seed"], time=settings["time"]))
        output.write(table)
    print(f"Wrote {len(table):,} rows to {output.path}")


def _coordinates(model: DensityModel | RouteModel, points: Any) -> pd.DataFrame:
    coordinates = model.manifold.to_coordinates(points.cpu().double()).numpy()
    return pd.DataFrame(coordinates, columns=model.manifold.coordinate_names)


def _report(what: str, dropped: dict[str, int]) -> None:
    if dropped:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        print(f"{what}: {counts}.", file=sys.stderr)


def _log_densities(model: DensityModel, settings: Settings) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The file's own rows with a column added, and their coordinates."""
    data = instantiate("data", settings["data"], manifold=model.manifold)
    reader = Reader(model.manifold, data.columns, unit=data.unit, day_first=data.day_first)
    table = reader.open(data.path, whole=True)
    found, is_kept = reader.read(data.path, table)
    _report("Rows left without a log density", found.report["dropped"])
    options = {name: settings[name] for name in ("time", "paths", "seed")}
    names = table.names or [f"column{index}" for index in table.cells]
    rows, kept = table.cells.set_axis(names, axis=1), table.cells.index[is_kept]
    values = pd.Series(model.log_prob(found.points, **options).numpy(), kept)
    rows.insert(len(names), "log_prob", values, allow_duplicates=True)
    return rows, _coordinates(model, found.points).set_axis(kept).reindex(rows.index)


def _routes(model: RouteModel, settings: Settings) -> tuple[pd.DataFrame, np.ndarray]:
    """The predicted rows, and a label for each that is shared along an unbroken line."""
    # Here, so that sampling does not wait for Lightning.
    from datamodules.tracks import TracksFile

    data = instantiate("data", settings["data"], manifold=model.manifold)
    if not isinstance(data, TracksFile):
        raise InputError("This model predicts routes. Give its known fixes with data=tracks.")
    fixes, dated = data.fleet.fixes, data.observations.dated
    _report("Rows dropped", data.dropped)
    known = _coordinates(model, fixes.points).assign(
        track=fixes.names[fixes.tracks], time=fixes.times
    )
    if settings["at"] is None:
        at = _choose_times(model, known, dated, settings)
    else:
        path = Path(str(settings["at"])).expanduser()
        at, is_dated = read_asked(path, data.columns, data.day_first)
        if is_dated != dated:
            raise InputError("Of data.path and at, one has dates and the other plain numbers.")
    at = at.sort_values(["track", "time"], ignore_index=True)
    if dated:
        known, at = (table.assign(time=to_dates(table["time"].to_numpy())) for table in (known, at))
    samples = 100 if settings["samples"] is None else settings["samples"]
    table = model.predict(known, at, samples, settings["seed"])
    # A line breaks where it would skip a known fix.
    merged = known[["track", "time"]].merge(at.drop_duplicates(), how="outer", indicator=True)
    is_break = (merged["_merge"] == "left_only") | (merged["track"] != merged["track"].shift())
    parts = at.merge(merged.assign(part=is_break.cumsum()), how="left")["part"].to_numpy()
    return table, parts.repeat(samples) * samples + table["sample"].to_numpy()


def _choose_times(
    model: RouteModel, known: pd.DataFrame, dated: bool, settings: Settings
) -> pd.DataFrame:
    """Even steps through each gap and ahead of each track, with the known fixes at their ends."""
    step, ahead = model.layout["interval"], model.layout["ahead"] * model.layout["interval"]
    if settings["step"] is not None:
        step = as_duration("step", settings["step"], dated)
    if settings["ahead"] is not None:
        ahead = settings["ahead"] and as_duration("ahead", settings["ahead"], dated)
    ends = known.groupby("track")["time"].shift(-1)
    lengths = ends - known["time"]
    is_gap = (lengths > _SHORTEST_GAP * step) & bool(settings["fill"])
    if too_long := int((is_gap & (lengths > model.longest_gap)).sum()):
        limit = show_duration(model.longest_gap, dated)
        print(f"Gaps left open, as they are longer than {limit}: {too_long:,}.", file=sys.stderr)
    is_chosen = (is_gap & (lengths <= model.longest_gap)) | (ends.isna() & (ahead > 0))
    legs = known.assign(end=ends.fillna(known["time"] + ahead))[is_chosen]
    counts = np.ceil((legs["end"] - legs["time"]) / step - 1e-9) + 1
    if not 0 < counts.sum() <= MOST_ROWS:
        raise InputError(
            f"These settings ask for {counts.sum():,.0f} times. Change step, ahead or fill."
        )
    rows = legs.loc[legs.index.repeat(counts.astype(int))]
    times = np.minimum(rows["time"] + step * rows.groupby(level=0).cumcount(), rows["end"])
    return rows[["track"]].assign(time=times).drop_duplicates()
