"""Tracks from position reports."""

from datamodules.files import FileDataModule
from datamodules.reading import Observations
from datamodules.reading.reports import read_reports
from datamodules.routes import RouteDataModule


class TracksFile(FileDataModule, RouteDataModule):
    """A file, folder or glob of tables with a track, a time and a position, or of IMMA reports."""

    def load(self) -> Observations:
        return read_reports(self.path, self.manifold, self.columns, self.unit, self.day_first)
