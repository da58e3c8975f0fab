"""A table of conditions, as the inputs of a network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from rnsde_lightning.errors import InputError, unknown_name
from rnsde_lightning.routes.reports import as_names
from rnsde_lightning.tensors import constant, uniform

CYCLES = ("time_of_year", "time_of_day")
_HARMONICS, _QUANTILES, _MOST_FEATURES = 4, 33, 256
# Training hides each column, and each whole row, this often, so that any value may be missing.
_HIDDEN_SHARE = 0.07


@dataclass(frozen=True)
class ContextEncoder:
    """Features of size about 1 for each column. Those of a missing value are all zero.

    A number is seen by its rank among the training values, so its unit and skew do not matter. A
    category is one-hot. A date is its time of year and of day, or the one that its column names.

    Args:
        columns: For each, its `name` and one of `quantiles`, `categories` and `cycles`.
    """

    columns: list[dict[str, Any]]

    @property
    def names(self) -> list[str]:
        return [column["name"] for column in self.columns]

    @property
    def widths(self) -> list[int]:
        """The number of features of each column, of which the first is 1 if it has a value."""
        return [
            1
            + len(column.get("categories", ()))
            + _HARMONICS * ("quantiles" in column)
            + 2 * _HARMONICS * len(column.get("cycles", ()))
            for column in self.columns
        ]

    def encode(self, context: Any, is_strict: bool = True) -> Tensor:
        """A table of n rows, or a dict of one, to float32 features [n, sum(widths)].

        Args:
            is_strict: Refuse an unseen category. Otherwise it is missing, as suits held-out points.
        """
        table, parts = as_table(context), []
        for column in self.columns:
            name = column["name"]
            source = "time" if name in CYCLES and name not in table else name
            if source not in table:
                raise InputError(
                    f"The context lacks the column {name!r}. This model takes {self.names}. Give "
                    "None for a value that you do not know."
                )
            is_given = table[source].notna().to_numpy()
            if not is_strict and "categories" in column:
                is_given = is_given & as_names(table[source]).isin(column["categories"])
            features = _features(column, table[source][is_given])
            parts.append(np.zeros((len(table), 1 + features.shape[1]), np.float32))
            parts[-1][is_given, 0], parts[-1][is_given, 1:] = 1, features
        return torch.from_numpy(np.concatenate(parts, 1))

    def is_given(self, features: Tensor) -> Tensor:
        """For each feature, 1 if its column has a value and 0 if not."""
        return features[:, np.repeat(np.cumsum([0, *self.widths[:-1]]), self.widths).tolist()]

    def hide_some(self, features: Tensor, generator: Generator) -> Tensor:
        """The features with some values made missing, at random."""
        is_kept = (
            uniform((len(features), 1 + len(self.columns)), features, generator) > _HIDDEN_SHARE
        )
        of_columns = np.repeat(np.arange(len(self.columns)) + 1, self.widths).tolist()
        columns = constant(tuple(of_columns), features, torch.long)
        return features * (is_kept[:, :1] & is_kept[:, columns])


def context_columns(tables: Sequence[pd.DataFrame] | None) -> list[dict[str, Any]] | None:
    """The `columns` of a `ContextEncoder`, from the context of each training snapshot."""
    if not tables:
        return None
    columns = [
        {"name": name} | _measure(name, values) for name, values in pd.concat(tables).items()
    ]
    if sum(widths := ContextEncoder(columns).widths) > _MOST_FEATURES:
        raise InputError(
            f"The context has {sum(widths):,} features, and the limit is {_MOST_FEATURES}. Each "
            f"category is one, and {columns[np.argmax(widths)]['name']!r} has the most. "
            "If it holds numbers or dates, convert it from text. Otherwise merge rare categories."
        )
    return columns


def as_table(context: Any) -> pd.DataFrame:
    """A DataFrame as it is, a named Series as one column, and a dict of values as one row."""
    if isinstance(context, dict):
        is_row = not any(pd.api.types.is_list_like(value) for value in context.values())
        context = pd.DataFrame([context] if is_row else context)
    table = context.to_frame() if isinstance(context, pd.Series) else context
    if not isinstance(table, pd.DataFrame) or not table.shape[1] or not table.columns.is_unique:
        raise InputError(
            "context must be a DataFrame with a column of its own name for each condition."
        )
    return table.rename(columns=str).reset_index(drop=True)


def _measure(name: str, column: pd.Series) -> dict[str, Any]:
    values, types = column.dropna().infer_objects(), pd.api.types
    if values.empty:
        raise InputError(f"The context column {name!r} has no value among the training points.")
    if types.is_numeric_dtype(values) and not types.is_bool_dtype(values):
        levels = np.linspace(0, 1, _QUANTILES)
        return {"quantiles": np.unique(np.quantile(_numbers(name, values), levels)).tolist()}
    if name in CYCLES or types.is_datetime64_any_dtype(values):
        return {"cycles": [name] if name in CYCLES else list(CYCLES)}
    categories = as_names(values).value_counts().sort_values(ascending=False, kind="stable").index
    return {"categories": categories.tolist()}


def _features(column: dict[str, Any], values: pd.Series) -> np.ndarray:
    name, orders = column["name"], np.arange(1, _HARMONICS + 1)
    if categories := column.get("categories"):
        names = as_names(values).astype(str)
        if ((codes := pd.Index(categories).get_indexer(names)) < 0).any():
            error = unknown_name(name, names[codes.argmin()], categories)
            raise InputError(f"{error} The model never saw it. To ignore it, make it missing.")
        return codes[:, None] == np.arange(len(categories))
    if quantiles := column.get("quantiles"):
        ranks = np.interp(_numbers(name, values), quantiles, np.linspace(0, 1, len(quantiles)))
        return 2 * np.cos(math.pi * orders * ranks[:, None]) / orders
    given = values if pd.api.types.is_datetime64_any_dtype(values) else values.astype(str)
    dates = pd.to_datetime(given, format="ISO8601", utc=True, errors="coerce")
    if dates.isna().any() or (len(values) and pd.api.types.is_numeric_dtype(values)):
        raise InputError(f"The context column {name!r} must hold dates, such as 2024-03-14 09:30.")
    day = (dates - dates.dt.floor("D")) / pd.Timedelta(days=1)
    year = (dates.dt.day_of_year - 1 + day) / (365 + dates.dt.is_leap_year)
    phases = dict(zip(CYCLES, (year, day), strict=True))
    angles = [math.tau * orders * phases[cycle].to_numpy()[:, None] for cycle in column["cycles"]]
    return np.hstack([wave(angle) * 1.5 / orders for angle in angles for wave in (np.cos, np.sin)])


def _numbers(name: str, values: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)
    if not np.isfinite(numbers).all():
        wrong = values.iloc[np.isfinite(numbers).argmin()]
        raise InputError(f"The context column {name!r} must hold numbers, but it has {wrong!r}.")
    return numbers
