"""The rows of a file as points on a manifold, with every dropped row counted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from datamodules.reading.columns import Column, Columns, locate, matches
from datamodules.reading.imma import is_imma, read_imma
from datamodules.reading.table import Table, read_table
from datamodules.reading.times import read_clock, time_columns
from datamodules.reading.values import as_degrees, as_numbers, as_radians, is_empty
from rnsde_lightning.errors import InputError, require_choice
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.routes.reports import Reports, as_names

_MOST_BAD = 0.1


@dataclass(frozen=True)
class Observations:
    #: [n, point_dim], in float64.
    points: Tensor
    #: What `experiments.describe` prints.
    report: dict[str, Any]
    times: np.ndarray | None = None
    #: Whether the times are dates, as seconds since 1970.
    dated: bool = False
    #: Rows with the same name stay on one side of a split.
    tracks: pd.Categorical | None = None

    def reports(self) -> Reports:
        assert self.times is not None
        assert self.tracks is not None
        return Reports(self.points, self.times, self.tracks, self.dated)


def read_observations(
    path: Path,
    manifold: Manifold,
    columns: Columns,
    timed: bool = False,
    unit: str | None = None,
    day_first: bool | None = None,
) -> Observations:
    """Reads the manifold's coordinates, and if `timed`, the time and any track."""
    reader = Reader(manifold, columns, timed, unit, day_first)
    return reader.read(path, reader.open(path))[0]


def _wanted(manifold: Manifold, columns: Columns) -> list[tuple[str, Column | None]]:
    """A role and the user's choice for each coordinate. Empty when the file must decide."""
    if manifold.coordinate_unit == "degrees":
        if columns.angles is not None:
            raise InputError("Angle columns need a torus. Use +manifold=flat_torus.")
        return [("lat", columns.lat), ("lon", columns.lon)]
    if columns.angles is None:
        return []
    if len(columns.angles) != len(manifold.coordinate_names):
        raise InputError(
            f"data.columns.angles names {len(columns.angles)} columns, but {manifold!r} has "
            f"{len(manifold.coordinate_names)} coordinates. For that many angles, use "
            f"+manifold=flat_torus manifold.dim={len(columns.angles)}."
        )
    return [("angles", choice) for choice in columns.angles]


class Reader:
    def __init__(
        self,
        manifold: Manifold,
        columns: Columns,
        timed: bool = False,
        unit: str | None = None,
        day_first: bool | None = None,
    ) -> None:
        if unit is not None:
            require_choice("data.unit", unit, ("degrees", "radians"))
        self.manifold, self.columns, self.timed = manifold, columns, timed
        self.unit, self.day_first, self.wanted = unit, day_first, _wanted(manifold, columns)

    def open(self, path: Path, whole: bool = False) -> Table:
        """The file's cells: in the columns that `read` needs, or if `whole`, in all."""
        if is_imma(path):
            return read_imma(path)
        return read_table(path, self._is_header, None if whole else self._needs)

    def read(self, path: Path, table: Table) -> tuple[Observations, pd.Series]:
        """Also says which of the table's rows were kept."""
        try:
            return self._read(table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def _is_header(self, row: Sequence[str]) -> bool:
        named = [want for want in self.wanted if not isinstance(want[1], int)]
        return bool(named) and all(matches(row, *want) for want in named)

    def _needs(self, table: Table) -> list[int]:
        return [index for role in self._roles(table) for index in role]

    def _roles(self, table: Table) -> tuple[list[int], list[int], list[int]]:
        """The columns of the coordinates, of the time, and of the track if there is one."""
        self.table, track = table, self.columns.track
        has_track = track is not None or (self.timed and matches(table.names or (), "track", None))
        tracks = [self._locate("track", track)] if has_track else []
        clock = time_columns(table, self.columns.time) if self.timed else []
        return self._coordinate_columns(self.wanted, {*tracks, *clock}), clock, tracks

    def _read(self, table: Table) -> tuple[Observations, pd.Series]:
        cells = table.cells
        if cells.empty:
            raise InputError("it has no rows of data.")
        positions, clock, track = self._roles(table)
        times, dated = read_clock(table, clock, self.day_first) if clock else (None, False)
        values = self._coordinates(positions)
        is_outside = self._is_outside(values)
        needed = positions + clock + track * self.timed
        is_kept, dropped = self._screen(
            {
                "extra_cells": self.table.is_overfull,
                "empty": pd.concat([is_empty(cells[index]) for index in needed], axis=1).any(
                    axis=1
                ),
                "not_available": self._is_not_available(values),
                "unreadable": pd.concat([values, times], axis=1).isna().any(axis=1),
                "out_of_range": is_outside,
            },
            needed,
        )
        points = self.manifold.from_coordinates(values[is_kept].to_numpy())
        labels = [self._label(index) for index in positions]
        found: dict[str, Any] = (
            dict(zip(("lat", "lon"), labels, strict=True)) if self._is_earth else {"angles": labels}
        )
        for role, indices in (("time", clock), ("track", track)):
            if labels := [self._label(index) for index in indices]:
                found[role] = labels if len(labels) > 1 else labels[0]
        report = {
            "rows_read": len(cells),
            "rows_kept": len(points),
            "dropped": dropped,
            "columns": found,
        }
        tracks = as_names(cells[track[0]][is_kept]) if track else None
        times = None if times is None else times[is_kept].to_numpy()
        return Observations(points, report, times, dated, tracks), is_kept

    @property
    def _is_earth(self) -> bool:
        return self.manifold.coordinate_unit == "degrees"

    def _locate(self, role: str, choice: Column | None) -> int:
        return locate(self.table.names, self.table.width, role, choice)

    def _label(self, index: int) -> Column:
        return self.table.names[index] if self.table.names else index

    def _coordinate_columns(
        self, wanted: list[tuple[str, Column | None]], taken: set[int]
    ) -> list[int]:
        names, own = self.table.names, self.manifold.coordinate_names
        if wanted and (names or any(choice is not None for _, choice in wanted)):
            positions = [self._locate(*want) for want in wanted]
            if len(set(positions)) < len(positions):
                raise InputError("data.columns gives one column for two coordinates.")
            return positions
        named = [matches(names or (), "angles", name) for name in own]
        if all(len(found) == 1 for found in named):
            return [found[0] for found in named]
        # With nothing to go by, the columns of numbers must be just the coordinates, in order.
        head = self.table.cells.head(1000)
        numeric = [
            index
            for index in head.columns
            if index not in taken
            and pd.concat([as_degrees(head[index], *letters) for letters in ("NS", "EW")], axis=1)
            .notna()
            .any(axis=1)
            .mean()
            > 0.5
        ]
        if len(numeric) != len(own):
            remedy = (
                "data.columns.lat= and data.columns.lon=" if wanted else "data.columns.angles=[...]"
            )
            resize = (
                ""
                if wanted
                else f", or for all of them use +manifold=flat_torus manifold.dim={len(numeric)}"
            )
            raise InputError(
                f"{self.manifold!r} needs {len(own)} columns, and these hold numbers: "
                f"{[self._label(index) for index in numeric]}. Choose with {remedy}{resize}."
            )
        return numeric

    def _coordinates(self, positions: list[int]) -> pd.DataFrame:
        """In the unit of the manifold's `from_coordinates`."""
        cells, unit = self.table.cells, self.unit
        header = " ".join(str(self._label(index)) for index in positions).casefold()
        for stated, pattern in (("radians", r"[\W_]rad"), ("degrees", r"[\W_]deg|°")):
            unit = unit or (stated if re.search(pattern, header) else None)
        if self._is_earth:
            pairs = zip(positions, ("NS", "EW"), strict=True)
            values = pd.concat(
                [as_degrees(cells[index], *letters) for index, letters in pairs], axis=1
            )
            # A header such as "Longitude (°W)" turns the sign round.
            for index, letter in zip(positions, "sw", strict=True):
                if re.search(
                    rf"[(\[°\s_]({letter}|south|west)[)\]]$", str(self._label(index)).casefold()
                ):
                    values[index] = values[index].mask(
                        as_numbers(cells[index]).notna(), -values[index]
                    )
            return np.rad2deg(values) if unit == "radians" else values
        values = cells[positions].apply(as_numbers)
        return as_radians(values, unit) if self.manifold.coordinate_unit == "radians" else values

    def _is_not_available(self, values: pd.DataFrame) -> pd.Series:
        """AIS writes an unknown position as latitude 91."""
        return (values.iloc[:, 0] == 91) & self._is_earth

    def _is_outside(self, values: pd.DataFrame) -> pd.Series:
        if self.manifold.coordinate_unit == "radians":
            return np.isinf(values).any(axis=1)
        if not self._is_earth:
            return (values.pow(2).sum(axis=1).pow(0.5) - 1).abs() > 1e-3
        lat, lon = values.iloc[:, 0], values.iloc[:, 1]
        is_beyond = (lat.abs() > 90) & (lat != 91)
        # Under one name for the other, even a few large latitudes are a swap and not typing errors.
        fits_swapped = (lon.abs() <= 90) & (lat.abs() <= 360)
        if is_beyond.mean() > 0.01 and fits_swapped[lat.notna() & lon.notna()].all():
            first, second = (self._label(index) for index in values.columns)
            raise InputError(
                f"{is_beyond.sum()} of {len(lat)} latitudes exceed 90, so the columns may be "
                f"swapped. If so, use data.columns.lat={second} data.columns.lon={first}."
            )
        return is_beyond | (lon < -360) | (lon > 360)

    def _screen(
        self, reasons: dict[str, pd.Series], needed: list[int]
    ) -> tuple[pd.Series, dict[str, int]]:
        """Which rows stay, and how many went for each reason, the first that applies."""
        cells = self.table.cells
        is_kept, is_bad, dropped = pd.Series(True, cells.index), pd.Series(False, cells.index), {}
        for reason, applies in reasons.items():
            goes = is_kept & applies
            is_kept &= ~goes
            is_bad |= goes & (reason not in ("empty", "not_available"))
            if goes.any():
                dropped[reason] = int(goes.sum())
        if is_bad.sum() > _MOST_BAD * (is_bad | is_kept).sum():
            line = is_bad.idxmax()
            reason = next(reason for reason, applies in reasons.items() if applies[line])
            raise InputError(
                f"{is_bad.sum()} of {len(cells)} rows cannot be used, and the limit is a tenth. "
                f"The first is on line {line} ({reason.replace('_', ' ')}): "
                f"{cells.loc[line, needed].tolist()}. Correct the file, or check data.columns."
            )
        if not is_kept.any():
            raise InputError("every row is empty or NaN in a needed column. Check data.columns.")
        return is_kept, dropped
