"""Trains, scores and plots: `python -m experiments.run +manifold=sphere`."""

import sys
import traceback
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.errors import CompactHydraException
from hydra.types import RunMode
from omegaconf import DictConfig

from experiments.launch import explain, launch

_NAMED_GROUPS = ("data", "model")


def run(config: DictConfig) -> None:
    hydra = HydraConfig.get()
    path = Path(hydra.runtime.output_dir)
    if hydra.mode == RunMode.MULTIRUN:
        _run_in_sweep(config, path, str(hydra.job.num), Path(hydra.sweep.dir).resolve().name)
    else:
        _run(config, path, {})


def _run(config: DictConfig, path: Path, logger_defaults: dict[str, str]) -> None:
    from experiments.build import resolve
    from experiments.job import run_job

    hydra, settings = HydraConfig.get(), resolve(config)
    settings["logger"] = logger_defaults | settings["logger"]
    settings["names"] = {group: hydra.runtime.choices[group] for group in _NAMED_GROUPS}
    settings["names"]["overrides"] = list(hydra.overrides.task)
    run_job(settings, path)


def _run_in_sweep(config: DictConfig, path: Path, job: str, sweep: str) -> None:
    """A failure is reported at once. Hydra then runs the other jobs, and fails at the end."""
    from experiments.folder import ERROR, METRICS, Folder

    try:
        _run(config, path, {"group": sweep, "name": f"{sweep}/{job}"})
    except Exception as error:
        cause = explain(error) or traceback.format_exc()
        print(f"Job {job} failed: {cause}", file=sys.stderr, flush=True)
        if METRICS not in (folder := Folder(path)):
            folder.write(ERROR, cause + "\n")
        raise CompactHydraException(f"Some jobs failed. The first is in {path}.") from None


def main() -> None:
    launch(run)


if __name__ == "__main__":
    main()
