"""What happens between the steps of training."""

import math
import sys
import time
from collections import defaultdict
from statistics import fmean
from typing import Any

from pytorch_lightning import Callback, Trainer
from torch import Tensor

from rnsde_lightning.models import Progress
from rnsde_lightning.tasks.average import WeightAverage
from rnsde_lightning.tasks.rollback import Rollback

#: As `val_check_interval`, it has the Trainer validate after each check and at no other time.
AT_CHECKS = sys.maxsize

_WARM_UP_STEPS = 100
_CHECKS = 16
# The last check may be given this share of a budget in seconds, so that some steps remain.
_MOST_RESERVED = 0.4


class Control(Callback):
    """Follows the budget with the learning rate, averages the weights and checks the average.

    A check scores the validation data, and goes back to the best weights if these have become
    worse. The budget decides when checks fall, so the model does not depend on how often the
    Trainer validates. The last check also calibrates. A task adds this callback by itself.
    """

    def __init__(self, task: Any) -> None:
        self.task, self._started = task, time.perf_counter()
        #: The steps taken, also before any resuming, and the share of the budget that is spent.
        self.step, self.spent = 0, 0.0
        #: The rows of the learning curves, and the terms of the loss since the last row.
        self.history: list[dict[str, float]] = []
        self.terms: dict[str, list[float]] = defaultdict(list)
        self.checked = Progress(0, 0.0)
        self._has_begun = self._is_final = False
        self._saved: dict[str, Any] = {}
        self._score: float | None = None
        self._validation_seconds = 0.0

    @property
    def elapsed(self) -> float:
        """Seconds since the task was set up, with those before any resuming."""
        return time.perf_counter() - self._started

    def state_dict(self) -> dict[str, Any]:
        """Lightning stores the averaged weights, and this the weights in training."""
        if not self._has_begun:
            return {}
        self.average.use(True)
        return {
            "elapsed": self.elapsed,
            "weights": self.average.spare,
            "rollback": (self._rollback.best, self._rollback.rate_factor),
            "records": (self.history, dict(self.terms), tuple(self.checked)),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        """From an epoch's end, Lightning would end it again, and `EarlyStopping` count it twice."""
        loop = checkpoint.get("loops", {}).get("fit_loop", {})
        epochs, batches = loop.get("epoch_progress"), loop.get("epoch_loop.batch_progress")
        if epochs and epochs["total"]["processed"] == epochs["total"]["started"]:
            batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
            for counts in epochs.values():
                counts["completed"] = counts["processed"]

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.average, self._rollback = WeightAverage(task.model), Rollback(task.model)
        self.step, self._has_begun = trainer.global_step, True
        if saved := self._saved:
            self._started = time.perf_counter() - saved["elapsed"]
            self.average.spare = [weights.to(task.device) for weights in saved["weights"]]
            self.average.is_used = True
            self._rollback.best, self._rollback.rate_factor = saved["rollback"]
            self.history, terms, checked = saved["records"]
            self.terms, self.checked = defaultdict(list, terms), Progress(*checked)
        self._budget = task.budget.within(trainer, self.elapsed)
        if self.step:
            # Lightning keeps no metrics in a checkpoint, and its callbacks may ask for this one.
            self.use_average()
            trainer.callback_metrics[task.validation_name] = self._timed_losses().mean()
            self._follow_budget()
        elif self._budget.seconds and task.model.calibration_checks:
            # The first check may come too late to tell how long the last will take.
            self.use_average()
            self._timed_losses()
        self._set_rate()
        task.save_model()

    def on_train_batch_start(self, *_: Any) -> None:
        self.average.use(False)

    def on_train_batch_end(self, trainer: Any, task: Any, *_: Any) -> None:
        if trainer.global_step == self.step:
            return  # The gradients are still accumulating.
        self.step = step = trainer.global_step
        self._score, self._is_final, was_spent, last = None, False, self.spent >= 1, self.checked
        if task.model.default_steps:
            self.average.update(step)
        self._follow_budget()
        is_due = self.spent >= last.share + 1 / _CHECKS or step >= 2 * last.step
        if self.spent >= 1 and not was_spent:
            self._check(is_final=True)
        elif is_due and step >= last.step + task.model.steps_per_validation and self.spent < 0.97:
            self._check()
        elif step % (trainer.log_every_n_steps or math.inf) == 0:
            self._record({})
        if self.history and self.history[-1]["step"] == step:
            terms = {key: value for key, value in self.history[-1].items() if "train/" in key}
            task.log_dict(terms, prog_bar=True, batch_size=1)
        if trainer.val_check_interval == AT_CHECKS:
            trainer.val_check_batch = 1 if self.checked.step == step else AT_CHECKS
        self._set_rate()

    def on_validation_start(self, trainer: Trainer, task: Any) -> None:
        self.use_average()

    def on_exception(self, *_: Any) -> None:
        self.use_average()
        self._score = None

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        if not self._is_final:
            self._check(is_final=True)
        self._score = None

    def use_average(self) -> None:
        """The model holds the averaged weights until the next step."""
        if self._has_begun:
            self.average.use(True)

    def validation_score(self) -> float:
        """That of the model as it stands, which a check may have just found."""
        return float(self.task.checked_losses().mean()) if self._score is None else self._score

    def _follow_budget(self) -> None:
        model, trainer, budget = self.task.model, self.task.trainer, self._budget
        last_check = (1 + model.calibration_checks) * self._validation_seconds
        reserved = min(last_check / (budget.seconds or math.inf), _MOST_RESERVED)
        committed = self.elapsed / ((1 - model.calibration_share) * (1 - reserved))
        steps = model.default_steps
        spent = budget.spent(self.step, committed, steps) if steps else 1.0
        self.spent = trainer.strategy.broadcast(spent)
        trainer.should_stop |= self.spent >= 1

    def _set_rate(self) -> None:
        """A warm-up and half a cosine. A user's own scheduler or optimizer keeps its own rate."""
        rate = min(1, (self.step + 1) / _WARM_UP_STEPS) * (1 + math.cos(math.pi * self.spent)) / 2
        groups = self.task.trainer.optimizers[0].param_groups
        if not self.task.trainer.lr_scheduler_configs:
            for group, peak in zip(groups, self.task.peak_rates, strict=False):
                group["lr"] = peak * rate * self._rollback.rate_factor

    def _check(self, is_final: bool = False) -> None:
        task, self._is_final = self.task, is_final
        self.average.use(True)
        losses = self._timed_losses()
        self.checked, self._score = Progress(self.step, self.spent), float(losses.mean())
        self._record({task.validation_name: self._score})
        if self._rollback.review(losses, task.model.validation_slack):
            self.average.restart()
            self._score = None
        if is_final:
            task.model.calibrate(task.split.val.to(task.device))
            self._score = None
        task.save_model()

    def _timed_losses(self) -> Tensor:
        started, losses = self.elapsed, self.task.checked_losses()
        self._validation_seconds = self.elapsed - started
        return losses

    def _record(self, figures: dict[str, float]) -> None:
        figures = {name: fmean(values) for name, values in self.terms.items()} | figures
        self.terms.clear()
        self.history.append({"step": self.step, "seconds": self.elapsed, **figures})
