"""What every source of tracks shares: cleaning, the split by vessel and the description."""

from functools import cached_property
from typing import Any

import numpy as np

from datamodules.base import ObservedDataModule, describe_rows
from rnsde_lightning.clock import show_duration
from rnsde_lightning.errors import require_count
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.routes import RouteSplit, Windowing
from rnsde_lightning.routes.cleaning import Cleaning
from rnsde_lightning.routes.fleet import PARTS, Fleet


class RouteDataModule(ObservedDataModule[RouteSplit]):
    """Splits the vessels 80/10/10.

    Args:
        routes: Use only this many tracks, and one window of each.

    The others are the fields of `Windowing` and `Cleaning`.
    """

    def __init__(
        self,
        manifold: Manifold,
        window: int = 64,
        observed: int = 32,
        known_every: int = 9,
        every: float | str | None = None,
        max_gap: float | str | None = None,
        max_speed: float | None = None,
        routes: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(manifold, **options)
        if routes is not None:
            require_count(len(PARTS), **{"data.routes": routes})
        self.windowing, self.routes = Windowing(window, observed, known_every), routes
        self.cleaning = Cleaning(every, max_gap, max_speed)

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.manifold, self.observations.reports(), self.windowing, self.cleaning)

    @cached_property
    def parts(self) -> np.ndarray:
        return self.fleet.assign(self.seed, routes=self.routes)

    def make_split(self) -> RouteSplit:
        return self.fleet.split(self.parts)

    @property
    def members(self) -> dict[str, list[str]]:
        return self.fleet.names(self.parts)

    @property
    def sizes(self) -> str:
        train, val, test = map(len, self.members.values())
        return f"{train:,} training, {val:,} validation and {test:,} test tracks."

    @property
    def dropped(self) -> dict[str, int]:
        return super().dropped | self.fleet.fixes.dropped

    def describe(self) -> dict[str, Any]:
        fixes, tracks = self.fleet.fixes, self.fleet.tracks
        return self.observations.report | {
            "rows_kept": len(tracks),
            "dropped": self.dropped,
            **describe_rows(self.manifold, fixes.points, fixes.times, tracks.dated),
            "tracks": len(np.unique(fixes.tracks)),
            "segments": len(np.unique(fixes.segments)),
            "cuts": fixes.cuts,
            "max_gap": show_duration(fixes.max_gap, tracks.dated),
            "moored_fixes": int(tracks.is_moored.sum()),
            "windows": len(tracks.windows),
        }
