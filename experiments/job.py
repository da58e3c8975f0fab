"""One run: train, score, plot and record."""

import sys
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import DictConfig
from pytorch_lightning import Trainer

from datamodules.base import ObservedDataModule
from datamodules.files import upgrade_settings
from datamodules.routes import RouteDataModule
from experiments.build import (
    build_budget,
    build_data,
    build_model,
    build_optimizer,
    build_task,
    ignored_overrides,
    resolve,
)
from experiments.callbacks import build_callbacks
from experiments.folder import (
    CHECKPOINT,
    CONFIG,
    DATA,
    ERROR,
    FREE_SETTINGS,
    HISTORY,
    METRICS,
    SPLIT,
    TRAINING_STATE,
    Folder,
)
from experiments.initial import has_own_optimizer, initial_model, with_model_of_init
from experiments.saved_run import record_run
from experiments.settings import Settings
from experiments.tables import show_metrics
from experiments.tracking import local_logger, log_results, tracking
from experiments.training_state import interrupted_model
from rnsde_lightning.devices import describe_device, device_name
from rnsde_lightning.errors import InputError, require_count
from rnsde_lightning.evaluation import for_loggers
from rnsde_lightning.models import RouteModel
from rnsde_lightning.tasks import Task, make_trainer, test, train


def settings_of(config: DictConfig, hydra: Any) -> Settings:
    """The resolved config, and under `names` how it was asked for."""
    names = {group: hydra.runtime.choices[group] for group in ("data", "model")}
    names["experiment"] = hydra.runtime.choices.get("experiment")
    settings = resolve(config)
    settings["names"] = names | {"overrides": list(hydra.overrides.task)}
    factor = settings["trainer"].pop("batch_factor", 1)
    require_count(**{"trainer.batch_factor": factor})
    given = {item.lstrip("+").partition("=")[0] for item in hydra.overrides.task}
    for section in ("data", "model"):
        if "batch_size" in settings[section] and f"{section}.batch_size" not in given:
            settings[section]["batch_size"] *= factor
    return settings


def run_job(settings: Settings, path: Path, is_alone: bool = True) -> dict[str, float]:
    """Every setting and the data are checked before anything is written or trained.

    Args:
        is_alone: Whether the command makes this run only, so that DDP may repeat the command.
    """
    folder = Folder(path)
    callbacks = build_callbacks(settings, path)
    trainer = make_trainer(default_root_dir=path, callbacks=callbacks, **settings["trainer"])
    if trainer.world_size > 1 and not is_alone:
        raise InputError(
            "A sweep's job uses one device. Set trainer.devices=1, and spread the jobs over the "
            "devices with hydra/launcher=joblib."
        )
    is_resumed = settings["resume"] is not None and CONFIG in folder
    if not trainer.is_global_zero:
        settings = _as_begun(folder, settings) if is_resumed else settings
        train(*_build(settings, folder, is_resumed), trainer, path / TRAINING_STATE)
        return {}
    with folder.claimed():
        if not is_resumed:
            folder.require_unused()
        else:
            settings = _as_begun(folder, settings)
            if METRICS in folder:
                print(f"{path} has finished already.", file=sys.stderr)
                return folder.read(METRICS)
        if not (is_resumed or settings.get("init")):
            _check_ignored(settings, path, is_alone)
        logger = local_logger(settings["logger"], path)
        task, data = _build(settings, folder, is_resumed)
        if settings.get("init") and not is_resumed:
            settings = with_model_of_init(settings, task.model)
            _check_ignored(settings, path, is_alone)
        for stale in [ERROR] + [TRAINING_STATE] * (not is_resumed):
            (path / stale).unlink(missing_ok=True)
        settings = _with_device(settings, trainer)
        record_inputs(folder, settings, data)
        with tracking(settings["logger"], settings, path) as tracker:
            trainer.logger = tracker or logger
            metrics = _train_and_score(settings, folder, task, data, trainer)
    show_metrics(metrics, path)
    return metrics


def _build(settings: Settings, folder: Folder, is_resumed: bool) -> tuple[Task, ObservedDataModule]:
    data = build_data(settings)
    if is_resumed and DATA in folder and folder.read(DATA)["sha256"] != data.digest:
        raise InputError(f"The data has changed since {folder.path} began. Start a new run.")
    if is_resumed and TRAINING_STATE in folder:
        model = interrupted_model(folder.path / TRAINING_STATE)
    elif settings.get("init"):
        model = initial_model(settings, data.manifold)
    else:
        model = build_model(settings, data.manifold)
    if isinstance(data, RouteDataModule):
        if settings.get("init") and isinstance(model, RouteModel):
            data.prepare_like(model.scales)
        if is_resumed and SPLIT in folder:
            data.keep_split(folder.read(SPLIT))
    task = build_task(
        settings,
        model,
        budget=build_budget(settings),
        optimizer=None if has_own_optimizer(settings) else build_optimizer(settings),
        checkpoint=folder.path / CHECKPOINT,
    )
    record_run(model, settings, data)
    return task, data


def _check_ignored(settings: Settings, path: Path, is_alone: bool) -> None:
    """A sweep over models may hold settings that only some of them read."""
    if ignored := " ".join(ignored_overrides(settings)):
        model = f"model={settings['names']['model']}"
        if is_alone:
            raise InputError(f"{model} ignores {ignored}. Leave that out, or choose another model.")
        print(f"Job {path.name} ({model}) ignores {ignored}.", file=sys.stderr)


def _with_device(settings: Settings, trainer: Trainer) -> Settings:
    """Prints the device, and records it beside how the run was asked for."""
    device, count = trainer.strategy.root_device, trainer.world_size
    others = f" {count} processes train together." * (count > 1)
    print(describe_device(device) + others, file=sys.stderr)
    names = settings.get("names", {}) | {"device": device_name(device), "processes": count}
    return settings | {"names": names}


def _train_and_score(
    settings: Settings, folder: Folder, task: Task, data: ObservedDataModule, trainer: Trainer
) -> dict[str, float]:
    path = folder.path
    seconds = train(task, data, trainer, path / TRAINING_STATE)
    if task.history:
        folder.write(HISTORY, pd.DataFrame(task.history))
    metrics = {"train_seconds": seconds, "train_steps": task.step}
    metrics |= task.costs(data.split) | test(task, data)
    record_scores(folder, metrics, task.tables)
    (path / TRAINING_STATE).unlink(missing_ok=True)
    figures = []
    if settings["figures"]:
        figures = task.draw(path / "figures", data.split, data.labels, data.is_geographic)
    log_results(trainer.logger, for_loggers(metrics), figures, task.step)
    return metrics


def record_inputs(folder: Folder, settings: Settings, data: ObservedDataModule) -> None:
    """Prints and writes how the data was read and split."""
    print(*filter(None, (data.summary, data.sizes)), sep="\n", file=sys.stderr)
    folder.write(CONFIG, settings)
    folder.write(DATA, {"sha256": data.digest, "dropped": data.dropped, "reading": data.reading})
    if data.members:
        folder.write(SPLIT, data.members)


def record_scores(
    folder: Folder, metrics: dict[str, float], tables: dict[str, pd.DataFrame]
) -> None:
    """The metrics go last, since they mark the run as finished."""
    for name, table in tables.items():
        folder.write(f"{name}.csv", table)
    folder.write(METRICS, metrics)


def _as_begun(folder: Folder, settings: Settings) -> Settings:
    """A resumed run keeps its settings, also where the defaults have changed since."""
    saved = folder.read(CONFIG)
    if saved["seed"] != settings["seed"]:
        raise InputError(
            f"{folder.path} was begun with seed={saved['seed']}, and a resumed run keeps its "
            "settings. Give resume= alone, or start a new run."
        )
    if saved["model"]["_target_"] == "rnsde_lightning.RNSDE":
        # Runs of format 1 had no such setting, and matched whole paths.
        saved["model"].setdefault("restarts", False)
    saved["data"] = upgrade_settings(saved["data"])
    return saved | {key: settings[key] for key in FREE_SETTINGS if key in settings}
