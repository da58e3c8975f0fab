"""The training driver that the library and the command line share."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import Tensor

from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models import RNSDE, DensityModel
from rnsde_lightning.populations import equal_point_groups, split_points
from rnsde_lightning.tasks.budget import Budget
from rnsde_lightning.tasks.data import PopulationDataModule, SplitDataModule
from rnsde_lightning.tasks.density import DensityTask
from rnsde_lightning.tasks.progress import BudgetBar
from rnsde_lightning.tensors import Array, default_device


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
    ours = {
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


def train(task: DensityTask, data: PopulationDataModule, trainer: Trainer) -> float:
    """Fits the task's model in place and returns the seconds that it took."""
    device = trainer.strategy.root_device
    task.prepare(data.split, device)
    if task.model.default_steps:
        with quiet_lightning(), torch.enable_grad():
            trainer.fit(task, datamodule=data)
    # Lightning hands the model back on the CPU.
    task.model.to(device).eval()
    return task.elapsed


def fit(
    x: Array,
    manifold: Manifold,
    seconds: float | None = None,
    *,
    steps: int | None = None,
    times: Array | None = None,
    model: DensityModel | None = None,
    seed: int = 0,
    progress_bar: bool = True,
    **settings: Any,
) -> DensityModel:
    """Fits a model to the points x [n, point_dim], holding a tenth back for validation.

    It trains on the GPU that x is on, or else on any GPU.

    Args:
        seconds: The budget in wall-clock time. Or give `steps`, and the result is reproducible.
        times: A number or `datetime64` for each point, to fit one SDE through snapshots.
        model: An unfitted model. By default `RNSDE(manifold, **settings)`.
    """
    if not isinstance(manifold, Manifold):
        raise InputError("The second argument must be a manifold: rl.fit(x, rl.Sphere()).")
    if model is not None and settings:
        raise InputError(f"Give {', '.join(settings)} to the model's constructor, not beside it.")
    x = manifold.as_points(x).detach()
    where = {"devices": [x.device.index]} if x.is_cuda else {}
    x = manifold.projx(x.reshape(-1, manifold.point_dim).cpu())
    moments, dated = (None, False) if times is None else _as_moments(times, len(x))
    split = split_points(x, equal_point_groups(manifold, x), seed, 0.0, moments, dated)
    task = DensityTask(model or RNSDE(manifold, **settings), Budget(steps, seconds), seed=seed)
    train(task, SplitDataModule(split, seed), make_trainer("auto", progress_bar, **where))
    return task.model


def _as_moments(times: Array, count: int) -> tuple[np.ndarray, bool]:
    times = np.asarray(times.cpu() if isinstance(times, Tensor) else times)
    if dated := times.dtype.kind == "M":
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if times.shape != (count,) or times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        raise InputError(
            f"times must hold one finite number or datetime64 for each of the {count} points."
        )
    return times.astype(np.float64), dated
