"""From the tables that `predict` takes to legs, and from predicted points to its result."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rnsde_lightning.clock import show_duration
from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.routes.cleaning import SortedFixes
from rnsde_lightning.routes.legs import Legs, Span, gather_legs
from rnsde_lightning.routes.reports import Reports, as_names, checked, moments

_LEGS_AT_ONCE = 4096


class Request:
    """Asked times, each tied to the last known fix of its track at or before it."""

    def __init__(
        self, manifold: Manifold, known: pd.DataFrame, at: pd.DataFrame, dated: bool
    ) -> None:
        reports = Reports.from_table("known", known, manifold, dated)
        self.at, self.manifold, self.dated = checked("at", at, ["track", "time"]), manifold, dated
        names = as_names(self.at["track"])
        tracks = reports.tracks.categories.get_indexer(names.categories)[names.codes]
        self._refuse(tracks < 0, "has no known fix")
        asked = pd.DataFrame(
            {"track": tracks.astype(np.int64), "time": moments("at", self.at["time"], dated)}
        )
        distinct = SortedFixes(manifold, reports)
        self.points, self.times = distinct.points, torch.from_numpy(distinct.times)
        fixes = pd.DataFrame({"track": distinct.tracks, "time": distinct.times})
        fixes["row"] = fixes.index
        found = pd.merge_asof(
            asked.reset_index().sort_values("time"),
            fixes.sort_values("time"),
            on="time",
            by="track",
        ).sort_values("index")
        self._refuse(
            found["row"].isna().to_numpy(),
            "is asked before its first known fix. Paths only run forwards",
        )
        #: For each row of `at`: its time, and the row of the fix that it follows.
        self.asked = torch.tensor(asked["time"].to_numpy())
        self.start = torch.tensor(found["row"].to_numpy(np.int64))
        rows = fixes.groupby("track")["row"]
        self._first, self._last = (
            torch.tensor(rows.transform(end).to_numpy(np.int64)) for end in ("min", "max")
        )
        self._is_open = self.asked > self.times[self.start]

    def check_reach(self, longest_forecast: float, longest_gap: float) -> None:
        """Refuses times that the model has no grounds to predict."""
        end = (self.start + 1).minimum(self._last[self.start])
        begun = self.times[self.start]
        for spans, limit, what in (
            ((self.asked - begun) * (end == self.start), longest_forecast, "further ahead"),
            ((self.times[end] - begun) * self._is_open, longest_gap, "in a gap longer"),
        ):
            self._refuse(
                (spans > limit).numpy(),
                f"is asked {what} than the {show_duration(limit, self.dated)} that this "
                "model was trained for. Ask for less, or train with a larger data.window",
            )

    def legs(self, context: int) -> Iterator[tuple[Legs, Tensor]]:
        """Groups of legs, and the rows of `at` [n, m] that their asked times stand for."""
        rows = self._is_open.nonzero()[:, 0]
        rows = rows[self.asked[rows].argsort(stable=True)]
        rows = rows[self.start[rows].argsort(stable=True)]
        starts, counts = self.start[rows].unique_consecutive(return_counts=True)
        stops = counts.cumsum(0)
        # Legs of like length go together, so that padding at most doubles the work.
        sizes = counts.double().log2().ceil()
        for size in sizes.unique():
            for group in (sizes == size).nonzero()[:, 0].split(_LEGS_AT_ONCE):
                start, count = starts[group], counts[group, None]
                slots = torch.arange(int(count.max())).minimum(count - 1)
                places = rows[stops[group, None] - count + slots]
                last = self._last[start]
                span = Span(self._first[start], start, (start + 1).minimum(last), last)
                yield (
                    gather_legs(self.points, self.times, span, self.asked[places], context),
                    places,
                )

    def coordinates(self, samples: int) -> Tensor:
        """[len(at), samples, ·] to be filled in. Each holds the fix that its time follows."""
        known = self.manifold.to_coordinates(self.points[self.start])
        return known.unsqueeze(1).repeat(1, samples, 1)

    def table(self, coordinates: Tensor) -> pd.DataFrame:
        """In the order of `at`, with its tracks and times as they were given."""
        count, samples, _ = coordinates.shape
        table = self.at.take(np.arange(count).repeat(samples)).reset_index(drop=True)
        columns = zip(self.manifold.coordinate_names, coordinates.flatten(0, 1).T, strict=True)
        return table.assign(
            sample=np.tile(np.arange(samples), count),
            **{name: column.numpy() for name, column in columns},
        )

    def _refuse(self, is_bad: np.ndarray, reason: str) -> None:
        if is_bad.any():
            track, time = self.at.iloc[is_bad.argmax()]
            raise InputError(
                f"Track {str(track)!r} at {time} {reason}. "
                f"This applies to {is_bad.sum()} of the {len(is_bad)} asked times."
            )
