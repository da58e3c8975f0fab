"""What every data module that reads files shares."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from datamodules.base import ObservedDataModule
from datamodules.download import Source
from datamodules.reading import Columns
from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds import Manifold


class FileDataModule(ObservedDataModule[Any]):
    """A user's file at `path`, or a named set at `source`.

    Args:
        columns: The fields of `Columns`.
        unit: `degrees` or `radians`, where the file leaves a doubt.
        day_first: The order in dates such as 03/04/2024, likewise.
    """

    is_geographic = True

    def __init__(
        self,
        manifold: Manifold,
        path: str | Path | None = None,
        source: Source | None = None,
        columns: Mapping[str, Any] | None = None,
        unit: str | None = None,
        day_first: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(manifold, **options)
        if path is None and source is None:
            raise InputError("Say which file to read with data.path=FILE.")
        self._path, self._source = path, source
        self.columns, self.unit, self.day_first = Columns(**columns or {}), unit, day_first

    @property
    def path(self) -> Path:
        if self._path is None and self._source is not None:
            return self._source.fetch(self.manifold)
        return Path(str(self._path)).expanduser()

    @cached_property
    def digest(self) -> str:
        """Rounded, since the last digits of a sine differ between machines."""
        found = self.observations
        parts = [found.points.mul(1e6).round().long().numpy(), found.times]
        parts.append(None if found.tracks is None else found.tracks.codes)
        checksum = hashlib.sha256()
        for part in parts:
            checksum.update(b"" if part is None else part.tobytes())
        return checksum.hexdigest()
