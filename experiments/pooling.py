"""Finding runs, and which of them differ by their seed alone."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from experiments.folder import CONFIG, DATA, ERROR, METRICS, Folder, outcome_settings
from experiments.resume import SWEEP_FILE, planned_jobs
from rnsde_lightning.errors import InputError


class Run(NamedTuple):
    folder: Folder
    settings: dict[str, Any]


def find_runs(roots: Sequence[Path]) -> tuple[list[Run], list[str]]:
    """The finished training runs, and a line on each failed, unfinished or missing one."""
    folders: set[Path] = set()
    for root in roots:
        if not root.is_dir():
            raise InputError(f"There is no folder at {root}.")
        root = root.resolve()
        folders |= {file.parent for name in (DATA, ERROR) for file in root.rglob(name)}
        folders |= {job for file in root.rglob(SWEEP_FILE) for job in _planned(file.parent)}
    runs, troubles = [], []
    for folder in map(Folder, sorted(folders)):
        settings = folder.read(CONFIG) if CONFIG in folder else None
        if settings is not None and "checkpoint" in settings:
            continue
        if settings is not None and METRICS in folder:
            runs.append(Run(folder, settings))
        elif ERROR in folder:
            troubles.append(f"Failed: {folder.path}: {folder.read(ERROR).strip().splitlines()[-1]}")
        else:
            troubles.append(f"{'Unfinished' if settings else 'Missing'}: {folder.path}")
    return runs, troubles


def _planned(sweep: Path) -> Iterator[Path]:
    return (sweep / str(job) for job in range(planned_jobs(sweep)))


def pool(runs: Iterable[Run]) -> dict[str, dict[str, list[Run]]]:
    """By the label of the data, then by that of the model."""
    pools = {}
    for data, same_data in _group(runs, "data", _is_of_data).items():
        if len({run.folder.read(DATA)["sha256"] for run in same_data}) > 1:
            raise InputError(
                f"The runs on {data} were scored on different data: the files changed between "
                "them. Compare the earlier and the later runs apart."
            )
        pools[data] = _group(same_data, "model", lambda key: not _is_of_data(key) and key != "seed")
        for model, same in pools[data].items():
            if len({run.settings["seed"] for run in same}) < len(same):
                where = ", ".join(str(run.folder.path) for run in same)
                raise InputError(
                    f"Runs of {model} on {data} repeat a seed. Leave some out: {where}."
                )
    return pools


def _is_of_data(key: str) -> bool:
    return key.startswith(("data.", "manifold.")) and key != "data.batch_size"


def _group(runs: Iterable[Run], kind: str, counts: Callable[[str], bool]) -> dict[str, list[Run]]:
    """A label is the name that was chosen, with any settings that tell its runs apart."""
    by_name: dict[str, list[tuple[dict[str, str], Run]]] = defaultdict(list)
    for run in runs:
        name = run.settings.get("names", {}).get(kind) or _short(run.settings[kind]["_target_"])
        items = outcome_settings(run.settings).items()
        by_name[name].append(({key: _text(key, value) for key, value in items if counts(key)}, run))
    groups = defaultdict(list)
    for name, members in by_name.items():
        for own, run in members:
            differing = (key for key in own if any(o.get(key) != own[key] for o, _ in members))
            label = [name, *(f"{key.removesuffix('._target_')}={own[key]}" for key in differing)]
            groups[" ".join(label)].append(run)
    return dict(groups)


def _text(key: str, value: Any) -> str:
    if key.endswith("_target_"):
        return _short(value)
    return value if isinstance(value, str) else json.dumps(value)


def _short(target: str) -> str:
    return target.rpartition(".")[2]
