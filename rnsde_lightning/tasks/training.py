"""The training driver that the library and the command line share."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from rnsde_lightning.errors import InputError
from rnsde_lightning.tasks.base import Task
from rnsde_lightning.tasks.data import SplitDataModule
from rnsde_lightning.tasks.progress import BudgetBar
from rnsde_lightning.tensors import default_device


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hides Lightning's banners and its advice on loaders, which does not apply to ours."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def make_trainer(accelerator: str = "auto", progress_bar: bool = True, **options: Any) -> Trainer:
    """A Trainer that leaves the length of training, checkpoints and the bar to the task."""
    defaults: dict[str, Any] = {
        "devices": 1,
        "logger": False,
        "max_epochs": 1,
        "inference_mode": False,
    }
    ours: dict[str, Any] = {
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    accelerator = default_device().type if accelerator == "auto" else accelerator
    callbacks = [BudgetBar()] * progress_bar + list(options.pop("callbacks", ()))
    try:
        with quiet_lightning():
            trainer = Trainer(
                accelerator=accelerator, callbacks=callbacks, **defaults | ours | options
            )
    except (MisconfigurationException, TypeError) as error:
        raise InputError(f"{error} Check the trainer's settings, or use trainer=cpu.") from error
    if trainer.world_size > 1:
        raise InputError("A run uses one device. Set trainer.devices=1.")
    return trainer


def train(task: Task, data: SplitDataModule, trainer: Trainer) -> float:
    """Fits the task's model in place and returns the seconds that it took."""
    device = trainer.strategy.root_device
    task.prepare(data.split, device)
    if task.model.default_steps:
        try:
            with quiet_lightning(), torch.enable_grad():
                trainer.fit(task, datamodule=data)
        except SIGTERMException:
            # Lightning's own exit status is 0, which a scheduler would take for success.
            raise SystemExit(128 + signal.SIGTERM) from None
    # Lightning hands the model back on the CPU.
    task.model.to(device).eval()
    return task.elapsed
