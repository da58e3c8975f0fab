"""The LightningModule that trains any model. A subclass says how to score and draw it."""

import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import pandas as pd
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from rnsde_lightning.checkpoints.format import LIGHTNING_KEY
from rnsde_lightning.devices import choose_device
from rnsde_lightning.errors import InputError, NumericalError, require_choice
from rnsde_lightning.evaluation import for_loggers
from rnsde_lightning.models import Model, Progress, RouteModel, from_checkpoint, load
from rnsde_lightning.provenance import record_training, unseen_test
from rnsde_lightning.replay import Recorder, can_record, recording_with
from rnsde_lightning.tasks.budget import Budget
from rnsde_lightning.tasks.control import Control
from rnsde_lightning.tasks.data import (
    Loader,
    SplitDataModule,
    SplitType,
    batch_number,
    require_same_manifold,
)
from rnsde_lightning.tensors import seeded

MakeOptimizer = Callable[[Iterable[Tensor]], Optimizer]
ModelType = TypeVar("ModelType", bound=Model)

_TIMED_SAMPLES = 10_000


class Task(LightningModule, ABC, Generic[ModelType, SplitType]):
    """Trains a model under any Trainer, and leaves its averaged, calibrated weights in `model`.

    Args:
        model: It is trained in place. A fitted one trains on from its weights.
        budget: A limit beside the Trainer's `max_steps`, `max_epochs` and `max_time`. The first
            that is reached ends training, and the schedule follows it.
        optimizer: Makes the optimizer from the parameters. By default, the model's own.
        scheduler: Makes a scheduler from the optimizer, in place of the warm-up and cosine. It
            steps with the optimizer, or after each epoch if it is a `ReduceLROnPlateau`.
        seed: Seeds the first weights and the noise of training.
        checkpoint: Where to save the model at the start, at each check and at the end.
        cuda_graphs: On a GPU, record each kind of step once and replay it, where that is safe.
    """

    model_type: ClassVar[type]
    split_type: ClassVar[type] = object
    #: What the models of this task learn from, for messages.
    subject: ClassVar[str]
    #: The name under which the mean of `validation_losses` is logged.
    validation_name: ClassVar[str]

    def __init__(
        self,
        model: ModelType,
        budget: Budget | None = None,
        optimizer: MakeOptimizer | None = None,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
        seed: int = 0,
        checkpoint: Path | None = None,
        cuda_graphs: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(model, self.model_type):
            raise InputError(f"{type(model).__name__} does not learn from {self.subject}.")
        self.model, self.budget = model, budget or Budget()
        self.make_optimizer, self.make_scheduler = optimizer or model.default_optimizer, scheduler
        self.seed, self.checkpoint, self.control = seed, checkpoint, Control(self)
        self.cuda_graphs = cuda_graphs
        self.recorder: Recorder | None = None
        self.split: Any = None
        self.peak_rates: list[float] = []
        self.scores: dict[str, float] = {}
        #: Finer results of the test, by name.
        self.tables: dict[str, pd.DataFrame] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this one 40 times a step, and `nn.Module` is slow to find that it is plain.
        owner = object if name == "_current_fx_name" else LightningModule
        owner.__setattr__(self, name, value)

    @abstractmethod
    def validation_losses(self, val: Any) -> Tensor:
        """A loss for each validation example, with the same examples and noise at every call."""

    @abstractmethod
    def score(self, split: SplitType) -> dict[str, float]:
        """The scores on the test part, by name."""

    @abstractmethod
    def sample_many(self, split: SplitType, count: int) -> Tensor:
        """Draws this many points or paths, to be timed."""

    def draw(
        self, folder: Path, split: SplitType, labels: Sequence[str], is_earth: bool
    ) -> list[Path]:
        """Writes the figures of a scored model, and returns their paths."""
        return []

    def split_of(self, loaders: dict[str, Any]) -> SplitType:
        """What a user's own loaders hold. Their keys are among "train", "val" and "test"."""
        raise InputError(f"{type(self).__name__} needs one of our data modules, as datamodule=.")

    def costs(self, split: SplitType) -> dict[str, float]:
        started = time.perf_counter()
        self.sample_many(split, _TIMED_SAMPLES).cpu()
        seconds = time.perf_counter() - started
        return {"sample_seconds": seconds, "parameters": sum(map(torch.numel, self.parameters()))}

    @property
    def step(self) -> int:
        """The steps taken, also before any resuming."""
        return self.control.step

    @property
    def history(self) -> list[dict[str, float]]:
        """The rows of the learning curves."""
        return self.control.history

    def setup(self, stage: str) -> None:
        """Finds the data, from which the model takes its scales and builds its networks."""
        trainer: Any = self.trainer
        choose_device(trainer.strategy.root_device)
        require_choice("precision", trainer.precision, ("32-true", "bf16-mixed"))
        if isinstance(trainer.strategy, DDPStrategy):
            if trainer.strategy._start_method != "popen":
                raise InputError(
                    "This strategy trains in other processes, and cannot hand the model back. "
                    'Use devices=1, or strategy="ddp" in a script.'
                )
            # The diffusion has no gradient until the Kantorovich phase.
            trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)
        self.control = Control(self) if stage == "fit" else self.control
        # It goes first, so that the user's callbacks see what it has done.
        others = (callback for callback in trainer.callbacks if not isinstance(callback, Control))
        trainer.callbacks = [self.control, *others]
        with self._seeded_torch():
            self.split = self._find_split(stage)
        if stage == "fit" or (not self.model.is_fitted and len(self.split.train)):
            self.prepare(self.split, trainer.strategy.root_device)

    def prepare(self, split: SplitType, device: torch.device) -> None:
        record_training(self.model, split)
        with self._seeded_torch():
            parts = split.train.to(device), split.val.to(device)
            self.model.to(device).setup(*parts, seeded(self.seed, device=device))
        self.model.train()

    def configure_optimizers(self) -> Any:
        # Lightning counts the optimizer's steps, so a model without weights needs one too.
        optimizer = self.make_optimizer([*self.parameters()] or [torch.zeros(1)])
        # Lightning refuses to clip for a fused optimizer, in case losses are scaled. Ours are not.
        optimizer._step_supports_amp_scaling = False  # type: ignore[attr-defined]
        self.peak_rates = [group["lr"] for group in optimizer.param_groups]
        if self.make_scheduler is None:
            return optimizer
        scheduler = self.make_scheduler(optimizer)
        is_plateau = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
        when = {"monitor": self.validation_name} if is_plateau else {"interval": "step"}
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **when}}

    def on_train_start(self) -> None:
        is_recorded = self.cuda_graphs and self.model.default_steps and can_record(self.model)
        self.recorder = Recorder(self.model) if is_recorded else None

    def on_train_end(self) -> None:
        self.recorder = None

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        if not self.model.default_steps:
            return torch.zeros((), requires_grad=True)
        keys = self.seed, self.global_rank, batch_number(self.trainer, batch_idx)
        progress = Progress(self.step, self.control.spent)
        with self._geometry_in_float32(), recording_with(self.recorder):
            terms = self.model.loss(batch, progress, seeded(*keys, device=self.device))
        values = torch.stack(list(terms.values())).tolist()
        if not all(map(math.isfinite, values)):
            raise self._diverged()
        # Their means are logged now and then, since each `self.log` costs a tenth of a step.
        for name, value in zip(terms, values, strict=True):
            self.control.terms[f"train/{name}"].append(value)
        return terms["loss"]

    def val_dataloader(self) -> Any:
        """For a user who gives no validation loader: `split_of` has held some points back."""
        return range(1)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        """The validation part is scored whole, at the first batch."""
        if batch_idx == 0:
            score = self.control.validation_score()
            self.log(self.validation_name, score, prog_bar=True, batch_size=1, sync_dist=True)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        """The test part is scored whole too, without any rows that the model was trained on."""
        if batch_idx == 0:
            if not len(self.split.test):
                raise InputError("The data has no test part. Give it a test_share above 0.")
            unseen = unseen_test(self.model, self.split)
            print(unseen.note, end=unseen.note and "\n", file=sys.stderr)
            with self._geometry_in_float32():
                self.scores = {} if unseen.split is None else self.score(unseen.split)
            self.log_dict(for_loggers(self.scores), batch_size=1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.control.use_average()
        checkpoint["state_dict"] = self.state_dict()
        checkpoint[LIGHTNING_KEY] = self.model.to_checkpoint()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """The checkpoint's scales and sizes replace those that `setup` has just measured."""
        saved = from_checkpoint(checkpoint[LIGHTNING_KEY])
        with self._seeded_torch():
            self.model.build(saved.layout)
        self.model.provenance |= saved.provenance
        if self._trainer is not None and self.trainer.state.fn == "fit":
            self.prepare(self.split, self.device)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """As Lightning's own, but the model need not be given, since the checkpoint names it."""
        kwargs = {"model": kwargs.get("model") or load(checkpoint_path, "cpu"), **kwargs}
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs).eval()

    def checked_losses(self) -> Tensor:
        """Those of the first process, so that all the processes of DDP decide alike."""
        try:
            with self._geometry_in_float32():
                losses = self.validation_losses(self.split.val.to(self.device))
        except NumericalError as error:
            raise self._diverged() from error
        return self.trainer.strategy.broadcast(losses.cpu())

    def save_model(self) -> None:
        if self.checkpoint is not None and self.global_rank == 0:
            self.model.save(self.checkpoint)
        elif self.step == 0 and self.trainer.checkpoint_callback:
            self.model.to_checkpoint()  # Refuses a class that cannot be saved, before it trains.

    def _find_split(self, stage: str) -> Any:
        trainer: Any = self.trainer
        # Lightning has no public way to the loaders until after `setup`.
        loops: Any = {
            "fit": {"train": trainer.fit_loop, "val": trainer.fit_loop.epoch_loop.val_loop},
            "validate": {"val": trainer.validate_loop},
            "test": {"test": trainer.test_loop},
        }
        sources = {part: loop._data_source for part, loop in loops[stage].items()}
        loaders = {part: source.dataloader() for part, source in sources.items()}
        first = next(iter(sources))
        data = getattr(loaders[first], "data", sources[first].instance)
        own = {part: each for part, each in loaders.items() if not isinstance(each, Loader | range)}
        if not isinstance(data, SplitDataModule):
            return self.split_of(own) if own else self.split
        data.trainer = trainer
        # The user's own training loader may draw from our data, but any other replaces its part.
        parts = {
            part: getattr(self.split_of({part: own[part]}), part) for part in own.keys() - {"train"}
        }
        split = self.split_for_model(data, is_training=stage == "fit")
        return split._replace(**parts) if parts else split

    def split_for_model(self, data: SplitDataModule, is_training: bool = True) -> Any:
        """The data's split, once the data is known to suit the model."""
        require_same_manifold(self.model.manifold, data.manifold)
        if (
            isinstance(self.model, RouteModel)
            and self.model.is_fitted
            and "split" not in vars(data)
        ):
            data.prepare_like(self.model.scales)
        if not isinstance(data.split, self.split_type):
            raise InputError(f"{type(self).__name__} does not learn from a {type(data).__name__}.")
        if is_training:
            self.model.provenance["reading"] = data.reading
        return data.split

    @contextmanager
    def _seeded_torch(self) -> Iterator[None]:
        """First weights come from torch's global generator, which the caller gets back as is."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            yield

    def _geometry_in_float32(self) -> AbstractContextManager:
        """Lifts the Trainer's autocast. The networks turn it on for their hidden layers alone."""
        if not torch.is_autocast_enabled(self.device.type):
            return nullcontext()
        return torch.autocast(self.device.type, enabled=False, cache_enabled=False)

    def _diverged(self) -> NumericalError:
        kept = f" The last good model is {self.checkpoint}." if self.checkpoint else ""
        return NumericalError(
            f"Training diverged at step {self.step}: the loss is NaN or infinite. "
            f"Lower optimizer.lr.{kept}"
        )
