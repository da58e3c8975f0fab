"""One run: train, score, plot and record."""

import json
import sys
from pathlib import Path

import pandas as pd
import yaml
from rich.console import Console
from rich.table import Table

from datamodules.base import PointsDataModule
from experiments.build import Settings, build_budget, build_data, build_model, build_optimizer
from experiments.tracking import log_results, tracking
from rnsde_lightning.errors import InputError
from rnsde_lightning.evaluation.evaluator import true_nll
from rnsde_lightning.files import replacing
from rnsde_lightning.plots import draw_figures
from rnsde_lightning.tasks import DensityTask, make_trainer, train
from rnsde_lightning.tasks.training import quiet_lightning

_OUTPUTS = ("model.ckpt", "metrics.json")


def run_job(settings: Settings, folder: Path) -> dict[str, float]:
    """Every setting and the data are checked before anything is written or trained."""
    if any((folder / name).exists() for name in _OUTPUTS):
        raise InputError(
            f"{folder} already holds a run. Choose another hydra.run.dir, or remove it."
        )
    data = build_data(settings)
    model = build_model(settings, data.manifold)
    budget, optimizer = build_budget(settings), build_optimizer(settings)
    task = DensityTask(model, budget, optimizer, settings["seed"], folder / "model.ckpt")
    trainer = make_trainer(default_root_dir=folder, **settings["trainer"])
    _announce(data)
    _write(folder / "config.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))

    with tracking(settings["logger"], settings, folder) as logger:
        trainer.logger = logger
        metrics = {"train_seconds": train(task, data, trainer), "train_steps": trainer.global_step}
        history = pd.DataFrame(task.history)
        if task.history:
            _write(folder / "history.csv", history.to_csv(index=False))
        with quiet_lightning():
            trainer.test(task, datamodule=data, verbose=False)
        metrics |= task.scores
        if data.true_log_prob is not None:
            metrics["test/nll_true"] = true_nll(data.true_log_prob, data.split)
        _write(folder / "metrics.json", json.dumps(metrics, indent=2) + "\n")
        figures = []
        if settings["figures"]:
            model.to(trainer.strategy.root_device)
            figures = draw_figures(
                folder / "figures", model, data.split, history, data.labels, data.is_geographic
            )
        if logger is not None:
            log_results(logger, metrics, figures)
    _summarise(metrics, folder)
    return metrics


def _write(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _announce(data: PointsDataModule) -> None:
    train, val, test, _ = data.split
    line = f"{len(train):,} training, {len(val):,} validation and {len(test):,} test points."
    dropped = ", ".join(
        f"{count:,} {reason}" for reason, count in data.observations.report["dropped"].items()
    )
    print(line + (f" Rows dropped: {dropped}." if dropped else ""), file=sys.stderr)


def _summarise(metrics: dict[str, float], folder: Path) -> None:
    notes = {
        "test/nll": "nats, an upper bound" if metrics["test/nll_is_bound"] else "nats, exact",
        "test/mass": f"± {metrics['test/mass_error']:.3f}",
        "test/w2_floor": "training points in place of samples",
        "test/nll_true": "of the law that made the data",
    }
    table = Table("Metric", "Value", "")
    for name, value in metrics.items():
        if name not in ("test/nll_is_bound", "test/mass_error"):
            table.add_row(
                name,
                f"{value:,}" if isinstance(value, int) else f"{value:.4g}",
                notes.get(name, ""),
            )
    Console().print(table)
    print(f"Saved in {folder}")
