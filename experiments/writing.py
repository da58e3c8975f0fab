"""Tables as CSV, Parquet or GeoJSON."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from datamodules.reading.values import as_numbers
from rnsde_lightning.errors import InputError, require_choice
from rnsde_lightning.files import replacing

# A centimetre on Earth.
_DECIMALS = 7


@dataclass(frozen=True)
class Output:
    """A file to be written. Making one checks it, so that a mistake costs no computing."""

    path: Path
    overwrite: bool
    is_map: bool

    def __post_init__(self) -> None:
        require_choice("output format", self.format, (".csv", ".parquet", ".geojson"))
        if self.format == ".geojson" and not self.is_map:
            raise InputError("GeoJSON holds latitudes and longitudes. Write .csv or .parquet.")
        if self.path.exists() and not self.overwrite:
            raise InputError(f"{self.path} exists. Choose another output, or add overwrite=true.")

    @property
    def format(self) -> str:
        return self.path.suffix.lower()

    def write(
        self,
        table: pd.DataFrame,
        places: pd.DataFrame | None = None,
        lines: np.ndarray | None = None,
    ) -> None:
        """In GeoJSON each row is a point at `places`, unless `lines` labels the rows of paths."""
        with replacing(self.path) as scratch:
            if self.format == ".parquet":
                parquet.write_table(_arrow(table), scratch)
            elif self.format == ".csv":
                names = _inert(pd.Series(table.columns))
                csv.write_csv(_arrow(_as_text(table, inert=True).set_axis(names, axis=1)), scratch)
            else:
                table = _as_text(table, inert=False)
                features = _points(table, places) if lines is None else _lines(table, lines)
                with scratch.open("w", encoding="utf-8") as file:
                    file.write('{"type": "FeatureCollection", "features": [')
                    for index, feature in enumerate(features):
                        file.write(("," if index else "") + "\n" + json.dumps(feature))
                    file.write("\n]}\n")


def _arrow(table: pd.DataFrame) -> pa.Table:
    """Unlike `from_pandas`, it allows a name twice, as users' files may have it."""
    return pa.table([pa.array(column) for _, column in table.items()], names=list(table.columns))


def _as_text(table: pd.DataFrame, inert: bool) -> pd.DataFrame:
    """With dates in ISO 8601, and if `inert`, texts that a spreadsheet will not run."""
    table = table.copy()
    for index, (_, column) in enumerate(table.items()):
        if pd.api.types.is_numeric_dtype(column):
            continue
        codes, values = pd.factorize(column)
        is_date = isinstance(values, pd.DatetimeIndex)
        texts = pd.Series([v.isoformat() if is_date else str(v) for v in values], dtype=str)
        texts = _inert(texts) if inert else texts
        table.isetitem(index, texts.array.take(codes, allow_fill=True))
    return table


def _inert(texts: pd.Series) -> pd.Series:
    """A spreadsheet would take these for formulas. An apostrophe makes them text."""
    return texts.mask(texts.str.match(r"[-+=@\t\r]") & as_numbers(texts).isna(), "'" + texts)


def _feature(kind: str, coordinates: Any, properties: dict[str, Any]) -> dict[str, Any]:
    geometry = None if coordinates is None else {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _points(table: pd.DataFrame, places: pd.DataFrame | None) -> Iterator[dict[str, Any]]:
    positions = (table if places is None else places)[["lon", "lat"]].round(_DECIMALS).to_numpy()
    rows = table.astype(object).where(table.notna(), None).itertuples(index=False, name=None)
    for position, row in zip(positions, rows, strict=True):
        where = None if np.isnan(position).any() else position.tolist()
        yield _feature("Point", where, dict(zip(table.columns, row, strict=True)))


def _lines(table: pd.DataFrame, lines: np.ndarray) -> Iterator[dict[str, Any]]:
    positions = table[["lon", "lat"]].round(_DECIMALS).to_numpy()
    tracks, times, samples = (table[name].to_numpy() for name in ("track", "time", "sample"))
    order = np.argsort(lines, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(lines[order])) + 1):
        about = {"track": tracks[rows[0]], "sample": int(samples[rows[0]])}
        about["times"] = times[rows].tolist()
        pieces = _cut_at_antimeridian(positions[rows])
        if len(rows) == 1:
            yield _feature("Point", pieces[0][0], about)
        elif len(pieces) == 1:
            yield _feature("LineString", pieces[0], about)
        else:
            yield _feature("MultiLineString", pieces, about)


def _cut_at_antimeridian(line: np.ndarray) -> list[list[list[float]]]:
    """As RFC 7946 asks. A map would otherwise draw the crossing all the way round the world."""
    crossings = np.flatnonzero(np.abs(np.diff(line[:, 0])) > 180) + 1
    pieces = [piece.tolist() for piece in np.split(line, crossings)]
    for index in range(len(crossings)):
        (lon, lat), (next_lon, next_lat) = pieces[index][-1], pieces[index + 1][0]
        edge = np.copysign(180.0, lon).item()
        share = (edge - lon) / ((next_lon + 2 * edge - lon) or 1)
        crossing = round(lat + share * (next_lat - lat), _DECIMALS)
        pieces[index].append([edge, crossing])
        pieces[index + 1].insert(0, [-edge, crossing])
    return pieces
