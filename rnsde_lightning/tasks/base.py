"""The LightningModule that trains any model. A subclass says how to score and draw it."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Generic, TypeVar

import pandas as pd
import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from rnsde_lightning.checkpoint import read_checkpoint
from rnsde_lightning.errors import NumericalError
from rnsde_lightning.models import Model, Progress
from rnsde_lightning.tasks.average import WeightAverage
from rnsde_lightning.tasks.budget import Budget
from rnsde_lightning.tasks.data import SplitType
from rnsde_lightning.tasks.rollback import Rollback
from rnsde_lightning.tensors import seeded

MakeOptimizer = Callable[[Iterable[Tensor]], Optimizer]
ModelType = TypeVar("ModelType", bound=Model)

_WARM_UP_STEPS = 100
_STEPS_PER_RECORD = 50
_VALIDATIONS = 16
_TIMED_SAMPLES = 10_000


class Task(LightningModule, ABC, Generic[ModelType, SplitType]):
    """Trains within a budget, with a cosine schedule that follows it and averaged weights.

    Args:
        checkpoint: Where to save the model at the start, at each validation and at the end.
    """

    model_type: ClassVar[type]
    #: What the models of this task learn from, for messages.
    subject: ClassVar[str]
    #: The key of the mean of `validation_losses` in the curves.
    validation_name: ClassVar[str]

    def __init__(
        self,
        model: ModelType,
        budget: Budget | None = None,
        optimizer: MakeOptimizer | None = None,
        seed: int = 0,
        checkpoint: Path | None = None,
    ) -> None:
        super().__init__()
        self.model, self.budget = model, budget or Budget()
        self.make_optimizer = optimizer or model.default_optimizer
        self.seed, self.checkpoint = seed, checkpoint
        #: One row of the learning curves for each record.
        self.history: list[dict[str, float]] = []
        self.scores: dict[str, float] = {}
        #: Finer results of the test, by name.
        self.tables: dict[str, pd.DataFrame] = {}
        #: The steps taken, also before any resuming, and the share of the budget that is spent.
        self.step, self.spent = 0, 0.0
        self._terms: dict[str, list[float]] = defaultdict(list)
        self._validated = Progress(0, 0.0)

    @abstractmethod
    def validation_losses(self, val: Any) -> Tensor:
        """A loss for each validation example, with the same examples and noise at every call."""

    @abstractmethod
    def score(self, split: SplitType) -> dict[str, float]: ...

    @abstractmethod
    def draw(
        self, folder: Path, split: SplitType, labels: Sequence[str], is_earth: bool
    ) -> list[Path]:
        """Writes the figures of a scored model, and returns their paths."""

    @abstractmethod
    def sample_many(self, split: SplitType, count: int) -> Tensor:
        """Draws this many points or paths, to be timed."""

    def costs(self, split: SplitType) -> dict[str, float]:
        started = time.perf_counter()
        self.sample_many(split, _TIMED_SAMPLES).cpu()
        seconds = time.perf_counter() - started
        return {"sample_seconds": seconds, "parameters": sum(map(torch.numel, self.parameters()))}

    def training_state(self) -> dict[str, Any]:
        """Between two steps, all that the next one depends on."""
        return {
            "step": self.step,
            "spent": self.spent,
            "elapsed": self.elapsed,
            "model": self.model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "average": self._average.mean,
            "rollback": (self._rollback.best, self._rollback.rate_factor),
            "records": (self.history, dict(self._terms), tuple(self._validated)),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.step, self.spent = state["step"], state["spent"]
        self._started = time.perf_counter() - state["elapsed"]
        self.model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        for mean, saved in zip(self._average.mean, state["average"], strict=True):
            mean.copy_(saved)
        self._rollback.best, self._rollback.rate_factor = state["rollback"]
        self.history, terms, validated = state["records"]
        self._terms, self._validated = defaultdict(list, terms), Progress(*validated)

    @property
    def elapsed(self) -> float:
        """Seconds since `prepare` began."""
        return time.perf_counter() - self._started

    def prepare(self, split: SplitType, device: torch.device) -> None:
        """Lets the model measure the data and build its networks, and starts the clock."""
        self._started = time.perf_counter()
        self._val = split.val.to(device)
        # An earlier checkpoint is that of a run being resumed, and better than first weights.
        is_resumed = self.checkpoint is not None and self.checkpoint.exists()
        if is_resumed:
            self.model.resumed_layout = read_checkpoint(str(self.checkpoint)).layout
        # First weights come from torch's global generator, which the caller gets back untouched.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            generator = seeded(self.seed, device=device)
            self.model.to(device).prepare(split.train.to(device), self._val, generator)
        if not (is_resumed and self.model.default_steps):
            self._save()

    def configure_optimizers(self) -> Optimizer:
        self._optimizer = self.make_optimizer(self.model.parameters())
        self._peak_rates = [group["lr"] for group in self._optimizer.param_groups]
        self._average = WeightAverage(self.model.parameters())
        self._rollback = Rollback(self.model)
        return self._optimizer

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        step = self.step
        rate = min(1, (step + 1) / _WARM_UP_STEPS) * (1 + math.cos(math.pi * self.spent)) / 2
        for group, peak in zip(self._optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * rate * self._rollback.rate_factor
        generator = seeded(self.seed, self.global_rank, step, device=self.device)
        terms = self.model.loss(batch, Progress(step, self.spent), generator)
        values = torch.stack(list(terms.values())).tolist()
        if not all(map(math.isfinite, values)):
            raise self._diverged()
        for name, value in zip(terms, values, strict=True):
            self._terms[f"train/{name}"].append(value)
        return terms["loss"]

    def on_train_batch_end(self, *_: Any) -> None:
        self.step = step = self.step + 1
        self._average.update(step)
        self.spent = self._agreed(self.budget.spent(step, self.elapsed, self.model.default_steps))
        self.trainer.should_stop = self.spent >= 1
        last = self._validated
        is_due = self.spent >= last.share + 1 / _VALIDATIONS or step >= 2 * last.step
        if is_due and step >= last.step + self.model.steps_per_validation and self.spent < 0.97:
            self._average.swap()
            if self._validate():
                self._average.restart()
            else:
                self._average.swap()
        elif step % _STEPS_PER_RECORD == 0 and self.spent < 1:
            self._record({})

    def on_train_end(self) -> None:
        self._average.swap()
        self._validate()
        self.model.calibrate(self._val)
        self._save()

    def test_step(self, *_: Any) -> None:
        self.scores = self.score(self.trainer.datamodule.split)  # type: ignore[attr-defined]
        self.log_dict(self.scores, batch_size=1, logger=False)

    def _validate(self) -> bool:
        """Records and saves the weights as they are. Says whether it went back to better ones."""
        try:
            losses = self._agreed(self.validation_losses(self._val).cpu())
        except NumericalError as error:
            raise self._diverged() from error
        self._validated = Progress(self.step, self.spent)
        self._record({self.validation_name: float(losses.mean())})
        went_back = self._rollback.review(losses, self.model.validation_slack)
        self._save()
        return went_back

    def _agreed(self, value: Any) -> Any:
        """The first process's value, so that all the processes of DDP decide alike."""
        return self.trainer.strategy.broadcast(value)

    def _record(self, figures: dict[str, float]) -> None:
        # Straight to the loggers, since each `self.log` would cost a tenth of a training step.
        figures = {name: fmean(values) for name, values in self._terms.items()} | figures
        self._terms.clear()
        self.history.append({"step": self.step, "seconds": self.elapsed, **figures})
        for logger in self.loggers:
            logger.log_metrics(figures, self.step)

    def _save(self) -> None:
        if self.checkpoint is not None and self.global_rank == 0:
            self.model.save(self.checkpoint)

    def _diverged(self) -> NumericalError:
        kept = f" The last good model is {self.checkpoint}." if self.checkpoint else ""
        return NumericalError(
            f"Training diverged at step {self.step}: the loss is NaN or infinite. "
            f"Lower optimizer.lr.{kept}"
        )
