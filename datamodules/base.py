"""What every source of points shares: the split and the description."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from datamodules.reading import Observations
from rnsde_lightning.errors import require_choice
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.populations import Split, equal_point_groups, split_points
from rnsde_lightning.tasks.data import DEFAULT_BATCH_SIZE, PopulationDataModule


class PointsDataModule(PopulationDataModule):
    """Splits 80/10/10.

    Args:
        split: `grouped` keeps equal points, and the points of one track, on one side. `random` is
            the literature's split, which leaks repeated points into the test set.
    """

    #: The log density that the points were drawn from, where it is known.
    true_log_prob: Callable[[Tensor], Tensor] | None = None
    #: Whether points on the sphere are places on Earth.
    is_geographic = False
    #: Times of snapshots that are scored but never trained on.
    held_out: Sequence[float] = ()

    def __init__(
        self,
        manifold: Manifold,
        split: str = "grouped",
        seed: int = 0,
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> None:
        super().__init__(seed, batch_size)
        require_choice("data.split", split, ("grouped", "random"))
        self.manifold, self.is_grouped = manifold, split == "grouped"

    @abstractmethod
    def load(self) -> Observations: ...

    @cached_property
    def observations(self) -> Observations:
        return self.load()

    def make_split(self) -> Split:
        found = self.observations
        groups = self.groups() if self.is_grouped else np.arange(len(found.points))
        return split_points(
            found.points, groups, self.seed, 0.1, found.times, found.dated, self.held_out
        )

    def groups(self) -> np.ndarray:
        """Labels for the rows that must share a side."""
        found = self.observations
        equal = equal_point_groups(self.manifold, found.points)
        if found.tracks is None:
            return equal
        if found.times is not None:
            # Two tracks that pass one place at different times give nothing away.
            equal = (
                pd.DataFrame({"place": equal, "time": found.times})
                .groupby(["place", "time"])
                .ngroup()
            )
        # Tracks that share a point are joined.
        count = len(found.points)
        links = coo_array(
            (np.ones(count), (found.tracks, count + np.asarray(equal))), shape=(2 * count,) * 2
        )
        return connected_components(links, directed=False)[1][found.tracks]

    @property
    def labels(self) -> Sequence[str]:
        """The coordinates' names in figures."""
        names = self.observations.report["columns"].get("angles", [None])
        return names if isinstance(names[0], str) else self.manifold.coordinate_names

    def describe(self) -> dict[str, Any]:
        found = self.observations
        report = dict(found.report)
        coordinates = self.manifold.to_coordinates(found.points)
        for name, column in zip(self.manifold.coordinate_names, coordinates.T, strict=True):
            report[f"{name}_range"] = [round(float(end), 8) for end in column.aminmax()]
        if found.tracks is not None:
            report["tracks"] = len(np.unique(found.tracks))
        if found.times is not None:
            ends = [float(found.times.min()), float(found.times.max())]
            dates = (pd.Timestamp(end, unit="s", tz="UTC").isoformat() for end in ends)
            report["time_range"] = list(dates) if found.dated else ends
            report["snapshots"] = len(np.unique(found.times))
        return report
