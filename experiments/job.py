"""One run: train, score, plot and record."""

import sys
from pathlib import Path

import pandas as pd

from datamodules.base import ObservedDataModule
from experiments.build import (
    Settings,
    build_budget,
    build_data,
    build_model,
    build_optimizer,
    build_task,
)
from experiments.folder import (
    CHECKPOINT,
    CONFIG,
    DATA,
    ERROR,
    HISTORY,
    METRICS,
    TRAINING_STATE,
    Folder,
    outcome_settings,
)
from experiments.tables import show_metrics
from experiments.tracking import log_results, tracking
from rnsde_lightning.errors import InputError
from rnsde_lightning.tasks import make_trainer, train
from rnsde_lightning.tasks.resuming import Resumable
from rnsde_lightning.tasks.training import quiet_lightning


def run_job(settings: Settings, path: Path) -> dict[str, float]:
    """Every setting and the data are checked before anything is written or trained."""
    folder = Folder(path)
    is_resumed = settings["resume"] is not None and CONFIG in folder
    if is_resumed:
        _require_same_settings(folder, settings)
        if METRICS in folder:
            print(f"{path} has finished already.", file=sys.stderr)
            return folder.read(METRICS)
    else:
        folder.require_unused()
    data = build_data(settings)
    task = build_task(
        settings,
        build_model(settings, data.manifold),
        budget=build_budget(settings),
        optimizer=build_optimizer(settings),
        checkpoint=path / CHECKPOINT,
    )
    if is_resumed and DATA in folder and folder.read(DATA)["sha256"] != data.digest:
        raise InputError(f"The data has changed since {path} began. Start a new run.")
    if not is_resumed:
        (path / TRAINING_STATE).unlink(missing_ok=True)
    trainer = make_trainer(default_root_dir=path, **settings["trainer"])
    trainer.callbacks.append(Resumable(path / TRAINING_STATE))  # type: ignore[attr-defined]
    record_inputs(folder, settings, data)
    (path / ERROR).unlink(missing_ok=True)

    with tracking(settings["logger"], settings, path) as logger:
        trainer.logger = logger
        metrics = {"train_seconds": train(task, data, trainer), "train_steps": task.step}
        if task.history:
            folder.write(HISTORY, pd.DataFrame(task.history))
        with quiet_lightning():
            trainer.test(task, datamodule=data, verbose=False)
        task.model.to(trainer.strategy.root_device)
        metrics |= task.costs(data.split) | task.scores | data.reference_scores()
        record_scores(folder, metrics, task.tables)
        (path / TRAINING_STATE).unlink(missing_ok=True)
        figures = []
        if settings["figures"]:
            figures = task.draw(path / "figures", data.split, data.labels, data.is_geographic)
        if logger is not None:
            log_results(logger, metrics, figures)
    show_metrics(metrics, path)
    return metrics


def record_inputs(folder: Folder, settings: Settings, data: ObservedDataModule) -> None:
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in data.dropped.items())
    print(data.sizes + (f" Rows dropped: {dropped}." if dropped else ""), file=sys.stderr)
    folder.write(CONFIG, settings)
    folder.write(DATA, {"sha256": data.digest, "dropped": data.dropped})
    if data.members:
        folder.write("split.json", data.members)


def record_scores(
    folder: Folder, metrics: dict[str, float], tables: dict[str, pd.DataFrame]
) -> None:
    """The metrics go last, since they mark the run as finished."""
    for name, table in tables.items():
        folder.write(f"{name}.csv", table)
    folder.write(METRICS, metrics)


def _require_same_settings(folder: Folder, settings: Settings) -> None:
    saved, given = outcome_settings(folder.read(CONFIG)), outcome_settings(settings)
    if changed := [key for key in saved if saved[key] != given.get(key)]:
        raise InputError(
            f"{folder.path} was begun with {changed[0]}={saved[changed[0]]}, and a resumed run "
            "keeps its settings. Give resume= alone, or start a new run."
        )
