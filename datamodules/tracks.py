"""Tracks from position reports."""

from typing import Any

from datamodules.files import FileDataModule
from datamodules.reading import Observations
from datamodules.reading.reports import read_reports
from datamodules.routes import RouteDataModule
from rnsde_lightning.manifolds import Manifold


class TracksFile(FileDataModule, RouteDataModule):
    """A file, folder or glob of tables with a track, a time and a position, or of IMMA reports.

    Args:
        day_first: The order in dates such as 03/04/2024, where the files leave a doubt.
    """

    def __init__(self, manifold: Manifold, day_first: bool | None = None, **options: Any) -> None:
        super().__init__(manifold, **options)
        self.day_first = day_first

    def load(self) -> Observations:
        return read_reports(self.path, self.manifold, self.columns, self.unit, self.day_first)
