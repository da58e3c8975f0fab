"""Points from a table."""

from dataclasses import replace
from typing import Any

from datamodules.download import Source
from datamodules.files import FileDataModule
from datamodules.populations import PointsDataModule
from datamodules.reading import Observations, read_observations
from rnsde_lightning.errors import require_choice
from rnsde_lightning.manifolds import Manifold


class PointsFile(FileDataModule, PointsDataModule):
    """A table with a row for each point."""

    def load(self) -> Observations:
        return read_observations(
            self.path, self.manifold, self.columns, False, self.unit, self.day_first
        )


class Protein(PointsFile):
    """The backbone angles of one kind of residue, whose name fills the gap in the source's file."""

    labels = ("φ", "ψ")

    def __init__(self, manifold: Manifold, source: Source, residue: str, **options: Any) -> None:
        require_choice("data.residue", residue, ("his", "cys", "cispro"))
        super().__init__(manifold, source=replace(source, file=source.file % residue), **options)
