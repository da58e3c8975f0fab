"""Models that fill the gaps in tracks and forecast them."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import pandas as pd
import torch
from torch import Generator, Tensor
from torch.optim import Optimizer

from rnsde_lightning.errors import InputError, NumericalError, require_count
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.mixtures import SMALLEST_SCALE, spread_of
from rnsde_lightning.models.base import Model
from rnsde_lightning.nets.muon import Muon
from rnsde_lightning.routes import Legs, Tracks
from rnsde_lightning.routes.request import Request
from rnsde_lightning.tensors import seeded

MOST_ROWS = 10**8
_PATHS_AT_ONCE, _FEWEST_PATHS = 4096, 8
_POINTS_AT_ONCE = 2**20
# `predict` goes this many times as far as nearly all of the training windows did.
_REACH = 1.5


class RouteModel(Model):
    """The layout holds the scales of the training tracks. See `measure`."""

    def __init__(self, manifold: Manifold) -> None:
        super().__init__(manifold)
        if not manifold.has_logmap:
            raise InputError(
                f"Routes need a logarithm map, which {manifold!r} lacks. "
                "Use +manifold=sphere or +manifold=flat_torus."
            )

    @property
    def steps_per_validation(self) -> int:
        """A network learns a small fleet by heart within a few hundred steps."""
        return min(max(self.layout["fixes"] // 50, 50), super().steps_per_validation)

    def default_optimizer(self, parameters: Iterable[Tensor]) -> Optimizer:
        return Muon(parameters)

    def prepare(self, train: Tracks, val: Tracks, generator: Generator) -> None:
        self.build(self.measure(train))

    def build(self, layout: dict[str, Any]) -> None:
        self.layout = layout

    def measure(self, train: Tracks) -> dict[str, Any]:
        """Networks count time in `interval`s between fixes, and length in `pace`s between them."""
        if not train.pace > SMALLEST_SCALE / 10:
            raise InputError("The training tracks do not move, so there are no routes to learn.")
        windows, sizes = train.spread_windows(10_000), train.windowing
        final = train.times[windows + sizes.window - 1]
        horizon, longest = (
            float((final - train.times[windows + skipped]).quantile(0.98)) / train.interval
            for skipped in (sizes.observed - 1, 0)
        )
        embedded = self.manifold.embed(train.points[~train.is_moored]).double()
        return {
            "dated": train.dated,
            "fixes": len(train),
            "interval": train.interval,
            "pace": train.pace,
            "context": sizes.observed,
            "ahead": sizes.window - sizes.observed,
            "horizon": horizon,
            "longest_gap": longest,
            "centre": embedded.mean(0).tolist(),
            "spread": spread_of(embedded),
        }

    @property
    def longest_forecast(self) -> float:
        """How far past a track's last fix `predict` goes: seconds, or the data's own unit."""
        return _REACH * self.layout["horizon"] * self.layout["interval"]

    @property
    def longest_gap(self) -> float:
        """The longest gap that `predict` fills, in the same unit."""
        return _REACH * self.layout["longest_gap"] * self.layout["interval"]

    def predict(
        self, known: pd.DataFrame, at: pd.DataFrame, samples: int = 100, seed: int | None = 0
    ) -> pd.DataFrame:
        """Draws paths through the `known` fixes, and gives their positions `at` the asked times.

        Args:
            known: The columns track, time, lat and lon. On a torus, angle1, ... in radians.
            at: The columns track and time, in gaps or after a track's last fix.

        Returns:
            The columns track, time, sample, lat and lon. Rows of one track and sample are one path.
        """
        require_count(samples=samples)
        request = Request(self.manifold, known, at, self.layout["dated"])
        if len(at) * samples > MOST_ROWS:
            raise InputError(
                f"{len(at):,} times with {samples:,} samples each are more than the limit of "
                f"{MOST_ROWS:,} rows. Ask for fewer at once."
            )
        request.check_reach(self.longest_forecast, self.longest_gap)
        coordinates, generator = request.coordinates(samples), seeded(seed, device=self.device)
        for legs, rows in request.legs(self.layout["context"]):
            for block in _blocks(legs, samples):
                points = self.sample_legs(legs.rows(block), samples, generator)
                coordinates[rows[block]] = self.manifold.to_coordinates(points.cpu().double())
        return request.table(coordinates)

    @torch.no_grad()
    def sample_legs(self, legs: Legs, samples: int, generator: Generator) -> Tensor:
        """[n, asked, samples, point_dim] positions. The legs' times are in the data's unit."""
        legs = self.in_units(legs)
        blocks = _blocks(legs, samples)
        points = torch.cat([self._sample(legs.rows(b), samples, generator) for b in blocks])
        if not points.sum().isfinite():
            raise NumericalError("The model has diverged: its paths are not finite.")
        return points

    def in_units(self, legs: Legs) -> Legs:
        return legs.in_units(self.layout["interval"], self.device)

    @abstractmethod
    def _sample(self, legs: Legs, samples: int, generator: Generator) -> Tensor:
        """As `sample_legs`, with time counted in intervals."""


def _blocks(legs: Legs, samples: int) -> list[slice]:
    paths = min(_PATHS_AT_ONCE, _POINTS_AT_ONCE // legs.asked.shape[1])
    size = max(1, paths // max(samples, _FEWEST_PATHS))
    return [slice(start, start + size) for start in range(0, legs.count, size)]
