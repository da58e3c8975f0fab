"""Points from a table."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.base import PointsDataModule
from datamodules.download import Source
from datamodules.reading import Columns, Observations, read_observations
from rnsde_lightning.errors import InputError, require_choice
from rnsde_lightning.manifolds import Manifold


class PointsFile(PointsDataModule):
    """A user's file at `path`, or a named set at `source`.

    Args:
        columns: The fields of `Columns`.
        unit: `degrees` or `radians`, where the file leaves a doubt.
    """

    is_geographic = True

    def __init__(
        self,
        manifold: Manifold,
        path: str | Path | None = None,
        source: Source | None = None,
        columns: Mapping[str, Any] | None = None,
        unit: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(manifold, **options)
        if path is None and source is None:
            raise InputError("Say which file to read with data.path=FILE.")
        self._path, self._source = path, source
        self.columns, self.unit = Columns(**columns or {}), unit

    @property
    def path(self) -> Path:
        if self._path is None and self._source is not None:
            return self._source.fetch(self.manifold)
        return Path(str(self._path)).expanduser()

    def load(self) -> Observations:
        return read_observations(self.path, self.manifold, self.columns, unit=self.unit)


class Protein(PointsFile):
    """The backbone angles of one kind of residue, whose name fills the gap in the source's file."""

    labels = ("φ", "ψ")

    def __init__(self, manifold: Manifold, source: Source, residue: str, **options: Any) -> None:
        require_choice("data.residue", residue, ("his", "cys", "cispro"))
        super().__init__(manifold, source=replace(source, file=source.file % residue), **options)
