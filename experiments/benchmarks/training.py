"""The cost of a training step, and what the Trainer adds to it."""

import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

import rnsde_lightning as rl
from experiments.benchmarks import Table
from experiments.benchmarks.timing import best_time, figures, time_once
from experiments.build import build_data, build_model, build_optimizer, build_task, compose_settings
from experiments.folder import TRAINING_STATE
from experiments.tracking import tracking
from rnsde_lightning.models import DensityModel, Progress
from rnsde_lightning.populations import Batch
from rnsde_lightning.tasks import Budget, make_trainer, train
from rnsde_lightning.tensors import seeded

_STEPS = 24
# Denoising alone has the shortest steps of `rnsde`, and flow matching the shortest of all.
_OVERHEAD_RUNS = (
    "data=four_modes model.warm_start=1",
    "data=earthquake model.warm_start=1",
    "data=earthquake model=flow_matching",
    "data=lanes",
)
_CORE_RUNS = (
    "data=fire budget.steps=500",
    "manifold=so3 budget.steps=300",
    "data=hurricanes budget.steps=200",
)
_DATA = {"`modes`": ["data=modes"], "Default": []}
_PHASES = {
    "`rnsde`, denoising": ("model=rnsde", 0.5),
    "`rnsde`, Kantorovich": ("model=rnsde", 0.9),
    "`rnsde_paper`": ("model=rnsde_paper", 0.5),
}


def _prepared(*overrides: str) -> tuple[rl.RNSDE, Batch]:
    settings = compose_settings(*overrides)
    data = build_data(settings)
    model = build_model(settings, data.manifold)
    assert isinstance(model, rl.RNSDE)
    model.prepare(data.split.train, data.split.val, seeded(0))
    return model, data.split.train.draw(data.batch_size, seeded(0))


def _train(model: DensityModel, batch: Batch, share: float) -> None:
    optimizer = model.default_optimizer(model.parameters())
    optimizer.param_groups[0]["lr"] = 1e-5
    for step in range(_STEPS):
        optimizer.zero_grad()
        model.loss(batch, Progress(step, share), seeded(step))["loss"].backward()
        optimizer.step()


def step_cost(folder: Path) -> Table:
    """On like data, and on each manifold's default data, of which the coils need grid features."""
    rows = []
    for (data, chosen), (name, (model, share)) in product(_DATA.items(), _PHASES.items()):
        sphere, torus = (
            1e3
            * best_time(partial(_train, *_prepared(f"manifold={manifold}", model, *chosen), share))
            / _STEPS
            for manifold in ("sphere", "torus")
        )
        times = {"Sphere, ms": f"{sphere:.1f}", "Ring torus, ms": f"{torus:.1f}"}
        rows.append({"Data": data, "Step": name, **times, "Ratio": f"{torus / sphere:.2f}"})
    return rows


def large_batch(folder: Path) -> Table:
    """A Kantorovich step that matches 1,024 paths on the ring torus."""
    rows = []
    for chosen in ("model=rnsde", "model=rnsde_paper model.restarts=false sinkhorn.epsilon=0.002"):
        prepared = _prepared("manifold=torus", "sinkhorn.batch_size=1024", *chosen.split())
        seconds = best_time(partial(_train, *prepared, 0.9)) / _STEPS
        rows.append({"Run": f"`{chosen}`", "Step, ms": figures(1e3 * seconds)})
    return rows


def overhead(folder: Path) -> Table:
    """Steps as a run takes them, with W&B, the bar and saved state. Validation is left out."""
    rows: Table = []
    for overrides in _OVERHEAD_RUNS:
        settings = compose_settings(*overrides.split(), "logger.mode=offline")
        data, path = build_data(settings), folder / str(len(rows))
        path.mkdir()
        model, clock = build_model(settings, data.manifold), _StepClock()
        task = build_task(settings, model, budget=Budget(300), optimizer=build_optimizer(settings))
        trainer = make_trainer(callbacks=[clock])
        with tracking(settings["logger"], settings, path) as logger:
            trainer.logger = logger
            train(task, data, trainer, path / TRAINING_STATE)
        step, work = (1e3 * fmean(times) for times in zip(*clock.steps, strict=True))
        times = {"Step, ms": figures(step), "Of that the model, ms": figures(work)}
        rows.append({"Run": f"`{overrides}`", **times, "The rest": f"{1 - work / step:.0%}"})
    return rows


def second_core(folder: Path) -> Table:
    """A short training, with its checks and calibration, on one core and on two."""
    rows, threads = [], torch.get_num_threads()
    for overrides in _CORE_RUNS:
        settings, seconds = compose_settings(*overrides.split()), []
        data = build_data(settings)
        for cores in (1, 2):
            model, budget = build_model(settings, data.manifold), Budget(**settings["budget"])
            task = build_task(settings, model, budget=budget, optimizer=build_optimizer(settings))
            seconds.append(train(task, data, make_trainer("cpu", False, cores)))
        times = {"One core, s": figures(seconds[0]), "Two cores, s": figures(seconds[1])}
        rows.append({"Run": f"`{overrides}`", **times, "Ratio": f"{seconds[0] / seconds[1]:.2f}"})
    torch.set_num_threads(threads)
    return rows


class _StepClock(Callback):
    """Each step's whole time, and its time in the loss, the gradient and the updates of weights."""

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.steps: list[tuple[float, float]] = []
        self._started, self._work, self._validated = 0.0, 0.0, task.control.checked
        task.model.loss, task.backward = self._timed(task.model.loss), self._timed(task.backward)
        task.control.average.update = self._timed(task.control.average.update)
        trainer.optimizers[0].register_step_post_hook(lambda *_: self._add(self._updating))

    def on_before_optimizer_step(self, *_: Any) -> None:
        self._updating = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, task: Any, *_: Any) -> None:
        now = time.perf_counter()
        if self._started and task.control.checked == self._validated:
            self.steps.append((now - self._started, self._work))
        self._started, self._work, self._validated = now, 0.0, task.control.checked

    def _timed(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            seconds, result = time_once(partial(call, *arguments))
            self._work += seconds
            return result

        return timed

    def _add(self, since: float) -> None:
        self._work += time.perf_counter() - since
