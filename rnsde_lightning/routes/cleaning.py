"""From position reports in any order to segments of track that can be trusted."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rnsde_lightning.clock import as_duration
from rnsde_lightning.errors import require_positive
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.routes.reports import Reports

# A gap is long at this many times the interval that nine in ten stay under.
_LONG_GAP = 4.0
# A step is a jump at this many times the speed of the fastest tracks and of the steps around it,
# and at the larger multiple of the first whatever is around it.
_JUMP, _CERTAIN_JUMP = 3.0, 30.0


@dataclass(frozen=True)
class Cleaned:
    """Fixes in order of track and time."""

    points: Tensor
    times: np.ndarray
    #: Positions in `names`.
    tracks: np.ndarray
    names: np.ndarray
    segments: np.ndarray
    #: Counts by reason, of rows and of cuts between segments.
    dropped: dict[str, int]
    cuts: dict[str, int]
    #: The longest interval within a segment, in the data's unit of time.
    max_gap: float


@dataclass(frozen=True)
class Cleaning:
    """Durations are numbers in the data's unit of time, or for dates texts such as `10min`."""

    #: Keep one fix in each period of this length.
    every: float | str | None = None
    #: Cut tracks at longer gaps. By default, 4 times the 90th percentile of the intervals.
    max_gap: float | str | None = None
    #: Faster steps are impossible: km/h, or per unit of time. By default it follows the data.
    max_speed: float | None = None

    def __call__(self, manifold: Manifold, reports: Reports) -> Cleaned:
        """Sorts, drops repeats and lone wild fixes, and cuts at long gaps and other jumps."""
        fixes = SortedFixes(manifold, reports)
        if self.every is not None:
            begun = pd.Series(fixes.times).groupby(fixes.tracks).transform("first").to_numpy()
            period = (fixes.times - begun) / as_duration("data.every", self.every, reports.dated)
            fixes.drop(thinned=fixes.follows & (np.diff(np.floor(period + 1e-9), prepend=0) == 0))
        steps = fixes.intervals[fixes.follows]
        usual, long = np.quantile(steps, [0.5, 0.9]) if len(steps) else (1.0, 1.0)
        # A hair more, so that rounding in the unit of time does not decide.
        max_gap = _LONG_GAP * long * (1 + 1e-6)
        if self.max_gap is not None:
            max_gap = as_duration("data.max_gap", self.max_gap, reports.dated)
        limits = self._speed_limits(manifold, fixes.speeds(1, usual), fixes.follows, reports.dated)
        is_jump = fixes.speeds(1, usual) > limits
        is_wild = is_jump & np.roll(is_jump & ~(fixes.speeds(2, usual) > limits), -1)
        fixes.drop(impossible_jump=is_wild)
        is_gap = fixes.follows & (fixes.intervals > max_gap)
        is_jump = ~is_gap & (fixes.speeds(1, usual) > limits[~is_wild])
        return Cleaned(
            fixes.points,
            fixes.times,
            fixes.tracks,
            reports.tracks.categories.to_numpy(),
            (~fixes.follows | is_gap | is_jump).cumsum(),
            dict(+fixes.dropped),
            {"long_gap": int(is_gap.sum()), "impossible_jump": int(is_jump.sum())},
            float(max_gap),
        )

    def _speed_limits(
        self, manifold: Manifold, speeds: np.ndarray, follows: np.ndarray, dated: bool
    ) -> np.ndarray:
        if self.max_speed is not None:
            require_positive(**{"data.max_speed": self.max_speed})
            return np.full_like(
                speeds, self.max_speed / manifold.radius_km / (3600 if dated else 1)
            )
        # One wild fix spoils two steps, so it does not move the median of five.
        sustained = pd.Series(speeds).rolling(5, min_periods=1, center=True).median().to_numpy()
        moving = sustained[follows & (sustained > 0)]
        fast = np.quantile(moving, 0.99) if len(moving) else np.inf
        return np.fmin(_JUMP * np.fmax(fast, sustained), _CERTAIN_JUMP * fast)


class SortedFixes:
    """In order of track and time, with one fix for each. Comparisons look back from their row."""

    def __init__(self, manifold: Manifold, reports: Reports) -> None:
        # The place breaks ties, so that the order of the rows cannot matter.
        place = manifold.embed(reports.points).sum(-1).numpy()
        order = np.lexsort((place, reports.times, reports.tracks.codes))
        self.manifold, self.dropped = manifold, Counter[str]()
        self.points, self.times = reports.points[order], reports.times[order]
        self.tracks = reports.tracks.codes[order].astype(np.int64)
        is_repeat = self.follows & (self.intervals == 0)
        self.drop(duplicate=is_repeat & (self.distances(1) < 1e-12), repeated_time=is_repeat)

    @property
    def follows(self) -> np.ndarray:
        return np.diff(self.tracks, prepend=-1) == 0

    @property
    def intervals(self) -> np.ndarray:
        return np.diff(self.times, prepend=self.times[0])

    def distances(self, back: int) -> np.ndarray:
        """NaN where the track has no fix that far back."""
        distances = np.full(len(self.times), np.nan)
        apart = self.manifold.dist(self.points[back:], self.points[:-back]).numpy()
        distances[back:] = np.where(self.tracks[back:] == self.tracks[:-back], apart, np.nan)
        return distances

    def speeds(self, back: int, shortest: float) -> np.ndarray:
        """Over at least the time `shortest`, since between close fixes their errors count more."""
        return self.distances(back) / np.maximum(self.times - np.roll(self.times, back), shortest)

    def drop(self, **reasons: np.ndarray) -> None:
        is_kept = np.ones(len(self.times), bool)
        for reason, applies in reasons.items():
            self.dropped[reason] += int((applies & is_kept).sum())
            is_kept &= ~applies
        self.points = self.points[torch.from_numpy(is_kept)]
        self.times, self.tracks = self.times[is_kept], self.tracks[is_kept]
