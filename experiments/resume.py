"""What a run or sweep was started with, and so what `resume=DIR` stands for."""

import math
import re
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

from rnsde_lightning.errors import InputError

SWEEP_FILE = "multirun.yaml"
# These may change when a run resumes.
_FREE = re.compile(r"\+*(resume|trainer|logger|figures|hydra)\b")


def planned_jobs(sweep: Path) -> int:
    """How many jobs the overrides and the named experiment of the sweep in this folder make."""
    hydra = _hydra_settings(sweep)
    named = (f"{key}={values}" for key, values in (hydra["sweeper"].get("params") or {}).items())
    overrides = OverridesParser.create().parse_overrides([*named, *hydra["overrides"]["task"]])
    latest = {item.get_key_element(): item for item in overrides}.values()
    swept = (list(item.sweep_string_iterator()) for item in latest if item.is_sweep_override())
    return math.prod(map(len, swept))


def _require_new_sweep(arguments: list[str]) -> None:
    """Hydra would overwrite the record of the sweep that is there."""
    for item in arguments:
        if item.lstrip("+").startswith("hydra.sweep.dir="):
            folder = Path(str(OverridesParser.create().parse_override(item).value()))
            if (folder / SWEEP_FILE).exists():
                raise InputError(
                    f"{folder} already holds a sweep. Choose another hydra.sweep.dir, or continue "
                    f"it with resume={folder}."
                )


def _hydra_settings(sweep: Path) -> dict[str, Any]:
    return yaml.safe_load((sweep / SWEEP_FILE).read_text("utf-8"))["hydra"]


def resumed_arguments(arguments: list[str]) -> list[str]:
    """The folder's own overrides, with the output sent there. A sweep's folder implies -m."""
    named = [item for item in arguments if item.startswith("++resume=")]
    name = named and OverridesParser.create().parse_override(named[-1]).value()
    if not name:
        _require_new_sweep(arguments)
        return arguments
    folder = Path(str(name)).expanduser()
    is_sweep = (folder / SWEEP_FILE).is_file()
    if not is_sweep and not (folder / "config.yaml").is_file():
        raise InputError(f"There is no run or sweep to resume at {folder}.")
    if is_sweep:
        began = _hydra_settings(folder)["overrides"]
        saved = began["task"] + [
            item for item in began["hydra"] if "launcher" in item.split("=")[0]
        ]
    else:
        saved = yaml.safe_load((folder / "config.yaml").read_text("utf-8"))["names"]["overrides"]
    overrides = [item for item in arguments if re.match(r"[^-].*=", item)]
    fixed, given = (
        [item for item in items if not _FREE.match(item)] for items in (saved, overrides)
    )
    # A sweep's order numbers its jobs, so its overrides cannot even be rearranged.
    if not set(given) <= set(fixed):
        listed = " ".join(item.lstrip("+") for item in fixed) or "no overrides"
        raise InputError(f"{folder} was begun with {listed}. Give resume= alone, or start anew.")
    free = {item.partition("=")[0]: item for item in saved + overrides if _FREE.match(item)}
    free.pop("++resume")
    flags = [item for item in arguments if item not in (*overrides, "-m", "--multirun")]
    value = named[-1].partition("=")[2]
    place = f"hydra.{'sweep' if is_sweep else 'run'}.dir"
    free[place] = f"{place}={value}"
    return ["-m"] * is_sweep + [*flags, *fixed, *free.values(), named[-1]]
