"""Dates and durations as numbers. A date is its seconds since 1970, UTC."""

import numpy as np
import pandas as pd

from rnsde_lightning.errors import InputError, require_positive

_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
# Unix times of 1973 to 2286, in seconds. Finer units are whole powers of 1000 larger.
_UNIX_RANGE = (1e8, 1e10)


def to_seconds(dates: pd.Series) -> pd.Series:
    """Dates without a time zone count as UTC."""
    return (pd.to_datetime(dates, utc=True).dt.as_unit("us") - _EPOCH) / pd.Timedelta(seconds=1)


def to_dates(seconds: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.round(seconds * 1e6).astype("datetime64[us]"), tz="UTC")


def unix_ticks(numbers: pd.Series) -> float | None:
    """How many of their units make a second, if the numbers look like Unix times."""
    typical, (low, high) = numbers.median(), _UNIX_RANGE
    return next((ticks for ticks in (1, 1e3, 1e6, 1e9) if low <= typical / ticks < high), None)


def as_duration(name: str, value: float | str, dated: bool) -> float:
    """A number in the data's unit of time, or for dates a text such as 90s, 10min, 6h or 2D."""
    if isinstance(value, str):
        if not dated:
            raise InputError(f"The times are plain numbers, so {name} must be a number too.")
        try:
            value = pd.Timedelta(value.replace("d", "D") if value[-2:-1].isdigit() else value)
        except ValueError as error:
            raise InputError(f"{name} must be a duration such as 90s, 10min, 6h or 2D.") from error
        value = value.total_seconds()  # type: ignore[union-attr]
    require_positive(**{name: value})
    return float(value)


def show_duration(value: float, dated: bool) -> str:
    unit, name = duration_unit(value, dated)
    return f"{value / unit:.3g} {name}".strip()


def duration_unit(value: float, dated: bool) -> tuple[float, str]:
    """A unit that suits a duration of this size, and its name."""
    units = [(86_400, "days"), (3600, "hours"), (60, "minutes")]
    fitting = (unit for unit in units if value >= 2 * unit[0])
    return next(fitting, (1, "seconds")) if dated else (1, "")
