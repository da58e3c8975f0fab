"""Cleaned tracks, and their split by vessel."""

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rnsde_lightning.clock import show_duration
from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.populations import assign_groups, equal_point_groups
from rnsde_lightning.routes.cleaning import Cleaning
from rnsde_lightning.routes.reports import Reports
from rnsde_lightning.routes.tracks import RouteSplit, Tracks, Windowing
from rnsde_lightning.tensors import seeded, subsample

PARTS = RouteSplit._fields
# Two tracks are one voyage if this share of the shorter one's fixes are in both.
_SHARED_FIXES = 0.2


class Fleet:
    def __init__(
        self, manifold: Manifold, reports: Reports, windowing: Windowing, cleaning: Cleaning
    ) -> None:
        self.fixes = fixes = cleaning(manifold, reports)
        columns = fixes.points, torch.from_numpy(fixes.times), torch.from_numpy(fixes.segments)
        self.tracks = Tracks(manifold, *columns, windowing, reports.dated)

    def assign(self, seed: int, test_share: float = 0.1, routes: int | None = None) -> np.ndarray:
        """For each fix, its position in `PARTS`. A tenth of the vessels are for validation.

        With `routes`, only one window of so many vessels is used, and other fixes get −1.
        """
        windows, vessels = self.tracks.windows.numpy(), self._vessels()[self.fixes.tracks]
        parts = np.zeros(len(vessels), np.int64)
        firsts = windows[np.unique(vessels[windows], return_index=True)[1]]
        if len(firsts) < len(PARTS):
            raise self._too_short(len(firsts))
        # A vessel with no whole window cannot be scored, but it can still teach.
        is_shared_out = np.isin(vessels, vessels[firsts])
        if routes is not None:
            firsts = subsample(torch.from_numpy(firsts), routes, seeded(seed)).numpy()
            rows = firsts[:, None] + np.arange(self.tracks.windowing.window)
            is_shared_out, parts = np.isin(np.arange(len(parts)), rows), parts - 1
        shares = 0.9 - test_share, 0.1, test_share
        parts[is_shared_out] = assign_groups(vessels[is_shared_out], shares, seed, len(PARTS))
        return parts

    def split(self, parts: np.ndarray) -> RouteSplit:
        masks = (torch.from_numpy(parts == part) for part in range(len(PARTS)))
        return RouteSplit(*map(self.tracks.rows, masks))

    def names(self, parts: np.ndarray) -> dict[str, list[str]]:
        """The tracks in each part."""
        return {
            name: self.fixes.names[np.unique(self.fixes.tracks[parts == part])].tolist()
            for part, name in enumerate(PARTS)
        }

    def _vessels(self) -> np.ndarray:
        """A label for each track. A voyage that was logged twice has one label."""
        fixes, count = self.fixes, len(self.fixes.names)
        table = pd.DataFrame({"track": fixes.tracks, "time": fixes.times})
        table["place"] = equal_point_groups(self.tracks.manifold, fixes.points)
        table = table[table.duplicated(["place", "time"], keep=False)]
        table["other"] = table.groupby(["place", "time"])["track"].transform("min")
        pairs = table.value_counts(["track", "other"]).reset_index().to_numpy()
        shorter = np.bincount(fixes.tracks)[pairs[:, :2]].min(1)
        pairs = pairs[pairs[:, 2] > np.maximum(2, _SHARED_FIXES * shorter)]
        links = coo_array((pairs[:, 2], (pairs[:, 0], pairs[:, 1])), shape=(count, count))
        return connected_components(links, directed=False)[1]

    def _too_short(self, count: int) -> InputError:
        fixes, window = self.fixes, self.tracks.windowing.window
        lengths = pd.DataFrame({"track": fixes.tracks, "segment": fixes.segments}).value_counts()
        longest = lengths.groupby("track").max().sort_values(ascending=False).to_numpy()
        # The longest window that leaves a fair number of tracks.
        fitting = longest[min(len(longest), max(10, len(longest) // 4)) - 1]
        fitting = max(fitting, min(3, longest[min(len(longest), len(PARTS)) - 1]))
        remedies = []
        if len(longest) >= len(PARTS) and 3 <= fitting < window:
            remedies.append(f"data.window={fitting} data.observed={max(2, fitting // 2)}")
        if fixes.cuts["long_gap"]:
            gap = show_duration(fixes.max_gap, self.tracks.dated)
            remedies.append(f"a data.max_gap above {gap}, which cut {fixes.cuts['long_gap']} times")
        return InputError(
            f"Only {count} of the {len(longest)} tracks have a window of {window} fixes without a "
            f"break, and at least {len(PARTS)} different ones are needed. Their longest unbroken "
            f"stretches have {longest[0]} fixes at most, and {np.median(longest):g} in the median. "
            f"Use {', or '.join(remedies) or 'more or longer tracks'}."
        )
