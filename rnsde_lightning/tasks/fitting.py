"""Training in one call, without a config."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models import RNSDE, DensityModel, Model, RouteModel, RouteRNSDE
from rnsde_lightning.populations import equal_point_groups, split_points
from rnsde_lightning.routes import Windowing
from rnsde_lightning.routes.cleaning import Cleaning
from rnsde_lightning.routes.fleet import Fleet
from rnsde_lightning.routes.reports import Reports
from rnsde_lightning.routes.tracks import BATCH_SIZE
from rnsde_lightning.tasks.budget import Budget
from rnsde_lightning.tasks.data import GivenSplit
from rnsde_lightning.tasks.density import DensityTask
from rnsde_lightning.tasks.routes import RouteTask
from rnsde_lightning.tasks.training import make_trainer, train
from rnsde_lightning.tensors import Array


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
    _check_call(manifold, model, settings)
    x = manifold.as_points(x).detach()
    where: dict[str, Any] = {"devices": [x.device.index]} if x.is_cuda else {}
    x = manifold.projx(x.reshape(-1, manifold.point_dim).cpu())
    moments, dated = (None, False) if times is None else _as_moments(times, len(x))
    split = split_points(x, equal_point_groups(manifold, x), seed, 0.0, moments, dated)
    task = DensityTask(model or RNSDE(manifold, **settings), Budget(steps, seconds), seed=seed)
    train(task, GivenSplit(split, seed=seed), make_trainer("auto", progress_bar, **where))
    return task.model


def fit_routes(
    tracks: pd.DataFrame,
    manifold: Manifold,
    seconds: float | None = None,
    *,
    steps: int | None = None,
    model: RouteModel | None = None,
    seed: int = 0,
    progress_bar: bool = True,
    **settings: Any,
) -> RouteModel:
    """As `fit`, for a table with the columns track, time, lat and lon. It is cleaned first.

    Args:
        settings: The fields of `Windowing` and `Cleaning`, and those of the default `RouteRNSDE`.
    """
    windowing, cleaning = (
        kind(**{f.name: settings.pop(f.name) for f in fields(kind) if f.name in settings})
        for kind in (Windowing, Cleaning)
    )
    _check_call(manifold, model, settings)
    task = RouteTask(model or RouteRNSDE(manifold, **settings), Budget(steps, seconds), seed=seed)
    fleet = Fleet(manifold, Reports.from_table("tracks", tracks, manifold), windowing, cleaning)  # type: ignore[arg-type]
    split = fleet.split(fleet.assign(seed, test_share=0.0))
    train(
        task,
        GivenSplit(split, seed=seed, batch_size=BATCH_SIZE),
        make_trainer("auto", progress_bar),
    )
    return task.model


def _check_call(manifold: Manifold, model: Model | None, settings: dict[str, Any]) -> None:
    if not isinstance(manifold, Manifold):
        raise InputError("The second argument must be a manifold, such as rl.Sphere().")
    if model is not None and settings:
        raise InputError(f"Give {', '.join(settings)} to the model's constructor, not beside it.")


def _as_moments(times: Array, count: int) -> tuple[np.ndarray, bool]:
    times = np.asarray(times.cpu() if isinstance(times, Tensor) else times)
    if dated := times.dtype.kind == "M":
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if times.shape != (count,) or times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        raise InputError(
            f"times must hold one finite number or datetime64 for each of the {count} points."
        )
    return times.astype(np.float64), dated
