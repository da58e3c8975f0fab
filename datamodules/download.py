"""Where named sets come from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pooch

from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds import Manifold


def data_folder() -> Path:
    return Path(os.environ.get("RNSDE_DATA") or pooch.os_cache("rnsde-lightning")).expanduser()


@dataclass(frozen=True)
class Source:
    """A public file, looked for in `data_folder` and otherwise downloaded there."""

    #: The address of the folder that holds the file.
    url: str
    file: str
    #: The SHA-256 of each file that may be asked for.
    sha256: Mapping[str, str]
    #: The unit of the file's coordinates, as in `Manifold.coordinate_unit`.
    coordinate_unit: str = "degrees"

    def fetch(self, manifold: Manifold) -> Path:
        if manifold.coordinate_unit != self.coordinate_unit:
            needed = "sphere" if self.coordinate_unit == "degrees" else "flat_torus"
            raise InputError(f"{self.file} does not lie on {manifold!r}. Use +manifold={needed}.")
        path, address = data_folder() / self.file, f"{self.url}/{self.file}"
        # pooch would replace a file that fails the check, and it may be the user's own.
        if path.exists() and pooch.file_hash(path) != self.sha256[self.file]:
            raise InputError(
                f"{path} is not the published file. Move it away, and it will be downloaded."
            )
        try:
            return Path(pooch.retrieve(address, self.sha256[self.file], self.file, path.parent))
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if "SHA256" in str(error) else type(error).__name__
            raise InputError(
                f"Cannot download {address} ({cause}). Save it by hand as {path}, or set "
                "RNSDE_DATA to a folder that holds it."
            ) from error
