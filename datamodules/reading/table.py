"""A file as a table of text cells, whatever its container, separator and preamble."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
from charset_normalizer import from_bytes

from rnsde_lightning.errors import InputError

MOST_BYTES = 2**31
_HEAD_LINES = 200
_SEPARATORS = (",", ";", "\t", "|", " ")
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*°?\s*[NSEWnsew]?")

#: Whether a row of cells names the columns that the caller needs.
IsHeader = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Table:
    #: The header's cells, or None if the file has none.
    names: list[str] | None
    #: Stripped text, in columns numbered from 0, indexed by line number. Parquet keeps its types.
    cells: pd.DataFrame
    #: The rows that have more cells than the header has names.
    is_overfull: pd.Series


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def read_table(path: Path, is_header: IsHeader) -> Table:
    """Reads delimited text (plain, gzip, bzip2 or zip), xlsx or Parquet."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}. Check data.path.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = pd.read_parquet(path)
            frame = frame.reset_index(drop=not any(frame.index.names))
            cells = frame.set_axis(range(frame.shape[1]), axis=1).set_axis(frame.index + 1)
            return Table(list(map(str, frame.columns)), cells, pd.Series(False, cells.index))
        if path.suffix.lower() == ".xlsx":
            sheet = pd.read_excel(path, header=None, dtype=str, keep_default_na=False)
            return _parse(sheet.to_csv(header=False, index=False), is_header)
        return _parse(_text(path), is_header)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, ValueError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as a table: {str(error).strip()}") from error


def _text(path: Path) -> str:
    if path.suffix.lower() == ".zip":
        archive = zipfile.ZipFile(path)
        members = [
            name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)
        ]
        if len(members) != 1:
            raise InputError(f"it holds {len(members)} files. Unpack it and give the one to read.")
        stream = archive.open(members[0])
    else:
        stream = pa.input_stream(path)
    with stream:
        # In pieces, since asking for the limit at once would reserve it.
        content = b"".join(islice(iter(lambda: stream.read(2**24), b""), MOST_BYTES // 2**24 + 1))
    if len(content) > MOST_BYTES:
        raise InputError("it holds more than 2 GiB of text. Save the needed columns as Parquet.")
    return str(from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")


def _parse(text: str, is_header: IsHeader) -> Table:
    head = [
        line.rstrip("\n") for line in islice(io.StringIO(text[: 2**20], newline=None), _HEAD_LINES)
    ]
    splits = {separator: [_split(line, separator) for line in head] for separator in _SEPARATORS}
    separator, start, names = _find_layout(splits, is_header)
    widest = max(map(len, splits[separator][start:]), default=0)
    cells = pd.read_csv(
        # Dropping the preamble here keeps a stray quote in a title from swallowing the table.
        io.StringIO(re.split(r"\r\n|\r|\n", text, maxsplit=start)[-1] if start else text),
        sep=r"\s+" if separator == " " else separator,
        header=None,
        # Room for footnotes and ragged rows, which are judged one by one below.
        names=range(max(widest, len(names or ())) + 8),
        index_col=False,
        dtype=str,
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells.index += start + 1
    is_used = (cells.fillna("") != "").any()
    width = len(names) if names else widest
    cells = (
        cells.loc[:, is_used | (cells.columns < width)].fillna("").apply(lambda c: c.str.strip())
    )
    is_row = (cells != "").any(axis=1) & ~cells[0].str.match(r"#(\s|$|[^N\d])")
    if names:
        # Joined files repeat their header.
        is_row &= (cells[list(range(width))] != names).any(axis=1)
    if start > len(head) - 1 or not is_row.any():
        raise InputError("it has no rows of data.")
    cells = cells[is_row]
    return Table(names, cells.iloc[:, :width], (cells.iloc[:, width:] != "").any(axis=1))


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def _find_layout(
    splits: dict[str, list[list[str]]], is_header: IsHeader
) -> tuple[str, int, list[str] | None]:
    """The separator, how many lines come before the data, and the header."""

    def numbers(row: Sequence[str]) -> int:
        return 0 if not row or row[0].startswith("#") else sum(map(is_number, row))

    def fit(separator: str) -> tuple[int, int]:
        # The true separator leaves the most rows with several numbers, and no other one in a cell.
        rows = splits[separator]
        leftovers = sum(bool(re.search(r"[;\t|]", "".join(row))) for row in rows)
        return sum(numbers(row) >= 2 for row in rows) - leftovers, sum(map(is_header, rows))

    separator = max(splits, key=fit)
    rows = splits[separator]
    first = next((index for index, row in enumerate(rows) if numbers(row) >= 2), len(rows))
    # A title may hold numbers too, so the header is sought first by its names.
    for index, row in enumerate(rows):
        if is_header(row) and not any(map(is_header, rows[index + 1 : first])):
            return separator, index + 1, _trim(row)
    if first == len(rows):
        first = next((index for index, row in enumerate(rows) if numbers(row)), len(rows))
    if first == len(rows):
        raise InputError(
            "it has no rows of numbers, or is not text in UTF-8, UTF-16 or Windows-1252."
        )
    above = next((row for row in reversed(rows[:first]) if any(row)), [])
    is_names = len(_trim(above)) >= len(_trim(rows[first]))
    is_names &= not (above and above[0].startswith("#"))
    return separator, first, _trim(above) if is_names else None


def _trim(row: list[str]) -> list[str]:
    return row[: max((index + 1 for index, cell in enumerate(row) if cell), default=0)]
