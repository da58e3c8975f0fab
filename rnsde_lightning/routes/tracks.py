"""Cleaned tracks, and the windows and training examples that are cut from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Generator, Tensor

from rnsde_lightning.errors import InputError, require_count
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.routes.legs import Examples, Span, gather_legs

BATCH_SIZE = 512
# A vessel is moored if over this many fixes it kept below this share of the typical pace.
_PACE_FIXES, _MOORED_PACE = 8, 0.05
_MOST_MOORED = 0.1
_ASKED_PER_EXAMPLE = 8
_GAP_SHARE = 0.35
# Of a forecast that runs past the end of its segment, so that the ends of tracks are learned too.
_CUT_SHORT_WEIGHT = 0.25
_LONGEST_WINDOW = 1024


@dataclass(frozen=True)
class Windowing:
    """A forecast sees `observed` of `window` fixes, and a reconstruction one in `known_every`."""

    window: int = 64
    observed: int = 32
    known_every: int = 9

    def __post_init__(self) -> None:
        require_count(3, **{"data.window": self.window})
        require_count(2, **{"data.observed": self.observed, "data.known_every": self.known_every})
        if self.window > _LONGEST_WINDOW:
            raise InputError(
                f"data.window is {self.window}, and the limit is {_LONGEST_WINDOW}. "
                "To look further ahead, thin the fixes with data.every."
            )
        if self.observed >= self.window:
            raise InputError(
                f"data.observed={self.observed} leaves nothing to forecast in a window of "
                f"{self.window} fixes. Use data.observed={max(2, self.window // 2)}."
            )


@dataclass(frozen=True)
class Tracks:
    """Fixes in order of track and time. A segment is a part of a track without a break."""

    manifold: Manifold
    #: [n, point_dim].
    points: Tensor
    #: [n], in float64.
    times: Tensor
    #: A label for each fix's segment, [n].
    segments: Tensor
    windowing: Windowing
    #: Whether the times are dates, as seconds since 1970.
    dated: bool = False

    def __len__(self) -> int:
        return len(self.times)

    def to(self, device: torch.device) -> Self:
        """Tracks stay on the CPU. Models move the legs that they are given."""
        return self

    def rows(self, rows: Tensor) -> Self:
        points, times, segments = self.points[rows], self.times[rows], self.segments[rows]
        return replace(self, points=points, times=times, segments=segments)

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor]:
        """For each fix, the rows where its segment begins and ends."""
        counts = self.segments.unique_consecutive(return_counts=True)[1]
        stops = counts.cumsum(0)
        return (stops - counts).repeat_interleave(counts), (stops - 1).repeat_interleave(counts)

    @cached_property
    def windows(self) -> Tensor:
        """The rows where a whole window begins."""
        return (self._remaining >= self.windowing.window - 1).nonzero()[:, 0]

    @cached_property
    def weights(self) -> Tensor:
        """How often to start at each fix, such that a tenth of the starts at most are moored.

        It depends on earlier fixes alone, so it leaves the law of what follows as it is.
        """
        moored = int(self.is_moored.sum())
        room = _MOST_MOORED / (1 - _MOST_MOORED) * max(1, len(self) - moored)
        return torch.where(self.is_moored, min(1.0, room / max(1, moored)), 1.0).double()

    @cached_property
    def is_moored(self) -> Tensor:
        return self._paces < _MOORED_PACE * self.pace

    @cached_property
    def pace(self) -> float:
        """The typical distance between fixes: half of all the way is covered at a slower pace."""
        paces = self._paces.sort().values
        covered = paces.double().cumsum(0)
        return float(paces[torch.searchsorted(covered, covered[-1] / 2)])

    @cached_property
    def interval(self) -> float:
        """The median time between fixes while under way."""
        is_step = (self._remaining > 0) & ~self.is_moored
        return float(self.times.diff()[is_step[:-1]].median())

    def spread_windows(self, most: int) -> Tensor:
        """Up to `most` of the `windows`, evenly spaced by weight."""
        weights = self.weights[self.windows + self.windowing.observed - 1].cumsum(0)
        count = max(1, min(most, int(weights[-1])))
        levels = (torch.arange(count, dtype=torch.float64) + 0.5) / count * weights[-1]
        return self.windows[torch.searchsorted(weights, levels)]

    def forecasts(self, windows: Tensor) -> Examples:
        """One leg for each window."""
        start = windows + self.windowing.observed - 1
        ahead = torch.arange(1, self.windowing.window - self.windowing.observed + 1)
        return self.examples(Span(windows, start, start, start), start[:, None] + ahead)

    def gaps(self, windows: Tensor) -> list[Examples]:
        """A leg for each gap of each window: the whole gaps, then any shorter last ones."""
        stride, final = self.windowing.known_every, self.windowing.window - 1
        whole, rest = divmod(final, stride)
        groups = []
        for offsets, length in ((torch.arange(whole), stride), (torch.tensor([whole]), rest)):
            if len(offsets) and length > 1:
                first = windows.repeat_interleave(len(offsets))
                start = (windows[:, None] + stride * offsets).flatten()
                span = Span(first, start, start + length, first + final, stride)
                groups.append(self.examples(span, start[:, None] + torch.arange(1, length)))
        return groups

    def examples(self, span: Span, hidden: Tensor) -> Examples:
        context = self.windowing.observed
        legs = gather_legs(self.points, self.times, span, self.times[hidden], context)
        return Examples(legs, self.points[hidden], hidden)

    def draw(self, size: int, generator: Generator) -> Examples:
        """Forecasts and gaps of all lengths, with dense, sparse, short and missing histories."""
        window, observed = self.windowing.window, self.windowing.observed
        where, kind, usual, length, dense, *reaches = torch.rand(
            7, size, generator=generator, dtype=torch.float64
        )
        is_gap = kind < _GAP_SHARE
        gap, forecast = (
            torch.searchsorted(c, where * c[-1], right=True) for c in self._start_weights
        )
        start = torch.where(is_gap, gap, forecast)
        first, last = (bound[start] for bound in self.bounds)
        length = torch.where(usual < 0.4, self.windowing.known_every, 2 * (window / 2) ** length)
        length = length.long()
        stride = torch.where(dense < torch.where(is_gap, 0.3, 0.92), 1, length)
        length = torch.where(is_gap, length, window - observed).minimum(last - start)
        # Most histories are whole. The rest have any length, with short ones the likeliest.
        whole = torch.where(stride > 1, window, observed)
        back, on = ((whole ** (4 * reach).clamp_max(1)).long() - 1 for reach in reaches)
        end = start + length * is_gap
        span = Span(
            first.maximum(start - back // stride * stride),
            start,
            end,
            last.minimum(end + on // stride * stride * is_gap),
            stride,
        )
        slots = torch.arange(_ASKED_PER_EXAMPLE) + torch.rand(size, 1, generator=generator).double()
        steps = slots / _ASKED_PER_EXAMPLE * (length - is_gap.long())[:, None]
        return self.examples(span, start[:, None] + 1 + steps.long())

    @cached_property
    def _start_weights(self) -> tuple[Tensor, Tensor]:
        """Cumulative weights of the starts of gaps and of forecasts."""
        ahead = self.windowing.window - self.windowing.observed
        partial = _CUT_SHORT_WEIGHT * self._remaining / ahead
        forecast = torch.where(self._remaining >= ahead, 1, partial)
        return (self.weights * (self._remaining > 1)).cumsum(0), (self.weights * forecast).cumsum(0)

    @cached_property
    def _remaining(self) -> Tensor:
        return self.bounds[1] - torch.arange(len(self))

    @cached_property
    def _paces(self) -> Tensor:
        """Distance made good per fix, up to each fix. A segment's first goes by the next."""
        rows = torch.arange(len(self))
        earlier = (rows - _PACE_FIXES).maximum(self.bounds[0])
        later = rows.maximum(earlier + 1).minimum(self.bounds[1])
        made = self.manifold.dist(self.points[earlier], self.points[later])
        return made / (later - earlier).clamp_min(1)


class RouteSplit(NamedTuple):
    train: Tracks
    val: Tracks
    test: Tracks
