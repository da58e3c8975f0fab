"""What `experiments.evaluate` does."""

from pathlib import Path
from typing import Any

from hydra import compose
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf

from experiments.build import build_task
from experiments.folder import CONFIG, Folder, flatten
from experiments.job import record_inputs, record_scores
from experiments.settings import Settings, check_values, instantiate
from experiments.tables import show_metrics
from rnsde_lightning.errors import InputError, require_choice
from rnsde_lightning.models import load

_KEYS = "optimizer task data checkpoint seed figures"


def score_checkpoint(config: DictConfig, path: Path) -> dict[str, float]:
    settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    for key in settings:
        require_choice("setting", key, _KEYS.split())
    check_values(settings)
    folder, checkpoint = Folder(path), Path(str(settings["checkpoint"])).expanduser()
    folder.require_unused()
    model = load(checkpoint)
    settings = _with_run(settings, Folder(checkpoint if checkpoint.is_dir() else checkpoint.parent))
    kind = get_class(settings["task"]["_target_"])
    if not isinstance(model, kind.model_type):  # type: ignore[attr-defined]
        raise InputError(f"This model did not learn from {kind.subject}. Choose other data.")  # type: ignore[attr-defined]
    data = instantiate("data", settings["data"], manifold=model.manifold, seed=settings["seed"])
    task = build_task(settings, model)
    metrics = task.score(data.split)
    record_inputs(folder, settings, data)
    record_scores(folder, metrics, task.tables)
    if settings["figures"]:
        task.draw(path / "figures", data.split, data.labels, data.is_geographic)
    show_metrics(metrics, path)
    return metrics


def _with_run(settings: Settings, run: Folder) -> Settings:
    """Fills in what was not given from the config beside the checkpoint."""
    saved = run.read(CONFIG) if CONFIG in run else {}
    settings = {key: value for key, value in settings.items() if key != "optimizer"}
    if settings["seed"] is None:
        settings["seed"] = saved.get("seed", 0)
    if "_target_" in settings["data"]:
        return settings
    if not saved:
        raise InputError(f"There is no {CONFIG} in {run.path}, so choose the data with data=NAME.")
    name = saved["names"]["data"]
    named = OmegaConf.to_container(compose("config", [f"data={name}"]))
    # The config may be a stranger's, so what code runs and what is fetched must be as ours say.
    if _trusted(saved) != _trusted(named):
        raise InputError(f"{run.path / CONFIG} has changed data={name}. Choose it with data=NAME.")
    data = OmegaConf.to_container(OmegaConf.merge(saved["data"], settings["data"]))
    return settings | {"data": data, "task": saved["task"]}


def _trusted(settings: Any) -> Settings:
    flat = flatten({section: settings[section] for section in ("data", "task")})
    return {key: flat[key] for key in flat if key.endswith("_target_") or "source" in key}
