"""The checkpoint format: plain values and tensors, with classes picked from fixed lists by name."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnsde_lightning import manifolds
from rnsde_lightning.errors import InputError
from rnsde_lightning.files import replacing
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.migration import upgraded

FORMAT = "rnsde-lightning"
FORMAT_VERSION = 2

_MANIFOLDS = {name: getattr(manifolds, name) for name in manifolds.__all__}


class Checkpoint(NamedTuple):
    manifold: Manifold
    #: The model's name, constructor arguments, sizes and scales found from the data, and weights.
    name: str
    settings: dict[str, Any]
    layout: dict[str, Any]
    state: dict[str, Tensor]


def write_checkpoint(path: str | Path, saved: Checkpoint) -> None:
    contents = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "manifold": _plain(saved.manifold),
        "model": _plain({"name": saved.name, "settings": saved.settings, "layout": saved.layout}),
        "state_dict": {name: tensor.cpu() for name, tensor in saved.state.items()},
    }
    save_tensors(contents, Path(path).expanduser())


def save_tensors(contents: dict[str, Any], path: Path) -> None:
    # Through memory, since torch reports a full disk as a fault of its own.
    torch.save(contents, buffer := io.BytesIO())
    with replacing(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def read_checkpoint(path: str | Path) -> Checkpoint:
    path = Path(path).expanduser()
    path = path / "model.ckpt" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no checkpoint at {path}. Give the model.ckpt of a run.")
    foreign = InputError(f"{path} is damaged, or is not a checkpoint of rnsde-lightning.")
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise foreign from error
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise foreign
    try:
        if (version := contents["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade rnsde-lightning."
            )
        manifold = _manifold(contents["manifold"])
        return Checkpoint(
            manifold, **upgraded(version, contents["model"]), state=contents["state_dict"]
        )
    except (KeyError, TypeError) as error:
        raise foreign from error


def _manifold(saved: dict[str, Any]) -> Manifold:
    settings = dict(saved["settings"])
    if "factors" in settings:
        settings["factors"] = list(map(_manifold, settings["factors"]))
    return _MANIFOLDS[saved["name"]](**settings)


def _plain(value: Any) -> Any:
    """Manifolds and NumPy scalars as values that `weights_only` loading accepts."""
    if isinstance(value, Manifold):
        return _plain({"name": value.name, "settings": value.settings})
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.item() if hasattr(value, "item") and not isinstance(value, Tensor) else value
