"""One run: train, score, plot and record."""

import json
import sys
from pathlib import Path

import pandas as pd
import yaml
from rich.console import Console
from rich.table import Table

from datamodules.base import ObservedDataModule
from experiments.build import (
    Settings,
    build_budget,
    build_data,
    build_model,
    build_optimizer,
    build_task,
)
from experiments.tracking import log_results, tracking
from rnsde_lightning.errors import InputError
from rnsde_lightning.files import replacing
from rnsde_lightning.tasks import make_trainer, train
from rnsde_lightning.tasks.training import quiet_lightning

_OUTPUTS = ("model.ckpt", "metrics.json")
_NOTES = {
    "w2_floor": "training points in place of samples",
    "nll_true": "of the law that made the data",
    "mge": "rad², over the samples",
    "mge_of_mean": "rad², of their mean",
    "coverage90": "0.9 is right",
}


def run_job(settings: Settings, folder: Path) -> dict[str, float]:
    """Every setting and the data are checked before anything is written or trained."""
    if any((folder / name).exists() for name in _OUTPUTS):
        raise InputError(
            f"{folder} already holds a run. Choose another hydra.run.dir, or remove it."
        )
    data = build_data(settings)
    task = build_task(
        settings,
        build_model(settings, data.manifold),
        budget=build_budget(settings),
        optimizer=build_optimizer(settings),
        checkpoint=folder / "model.ckpt",
    )
    trainer = make_trainer(default_root_dir=folder, **settings["trainer"])
    _announce(data)
    _write(folder / "config.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
    if data.members:
        _write(folder / "split.json", json.dumps(data.members, indent=1, ensure_ascii=False))

    with tracking(settings["logger"], settings, folder) as logger:
        trainer.logger = logger
        metrics = {"train_seconds": train(task, data, trainer), "train_steps": trainer.global_step}
        if task.history:
            _write(folder / "history.csv", pd.DataFrame(task.history).to_csv(index=False))
        with quiet_lightning():
            trainer.test(task, datamodule=data, verbose=False)
        metrics |= task.scores | data.reference_scores()
        for name, table in task.tables.items():
            _write(folder / f"{name}.csv", table.to_csv(index=False))
        _write(folder / "metrics.json", json.dumps(metrics, indent=2) + "\n")
        figures = []
        if settings["figures"]:
            task.model.to(trainer.strategy.root_device)
            figures = task.draw(folder / "figures", data.split, data.labels, data.is_geographic)
        if logger is not None:
            log_results(logger, metrics, figures)
    _summarise(metrics, folder)
    return metrics


def _write(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _announce(data: ObservedDataModule) -> None:
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in data.dropped.items())
    print(data.sizes + (f" Rows dropped: {dropped}." if dropped else ""), file=sys.stderr)


def _summarise(metrics: dict[str, float], folder: Path) -> None:
    shown, notes = dict(metrics), dict(_NOTES)
    if "test/nll" in shown:
        notes["nll"] = "nats, an upper bound" if shown.pop("test/nll_is_bound") else "nats, exact"
        notes["mass"] = f"± {shown.pop('test/mass_error'):.3f}"
    table = Table("Metric", "Value", "")
    for name, value in shown.items():
        text = f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
        table.add_row(name, text, notes.get(name.rpartition("/")[2], ""))
    Console().print(table)
    print(f"Saved in {folder}")
