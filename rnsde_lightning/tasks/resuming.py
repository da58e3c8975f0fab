"""Carrying on from where an earlier process stopped."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities.exceptions import SIGTERMException

from rnsde_lightning.checkpoint import save_tensors
from rnsde_lightning.errors import InputError

_VERSION = 1
_SECONDS_PER_SAVE = 15.0


class Resumable(Callback):
    """Keeps the task's state in a file, and starts from that file if it is there.

    Batches and noise depend on the seed and the step alone, so with a step budget a resumed run
    ends on the same weights, bit for bit. SIGTERM is held until the state is saved between steps.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved = self._read() if path.exists() else None
        self._is_told, self._handler = False, signal.getsignal(signal.SIGTERM)

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        if self._saved is not None:
            trainer.datamodule.first_step = self._saved["step"]  # type: ignore[attr-defined]

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if self._saved is not None:
            task.restore(self._saved)
        self._saved, self._due = None, time.monotonic() + _SECONDS_PER_SAVE
        # Lightning's handler broadcasts from inside the signal, which deadlocks DDP.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._note_signal)

    def on_train_batch_start(self, trainer: Trainer, task: Any, *_: Any) -> None:
        is_told = trainer.strategy.reduce_boolean_decision(self._is_told, all=False)
        if trainer.is_global_zero and (is_told or time.monotonic() >= self._due):
            self._write(task)
        if is_told:
            trainer.strategy.barrier()
            self._obey()

    def teardown(self, trainer: Trainer, task: Any, stage: str) -> None:
        if self._is_told:
            self._obey()

    def _note_signal(self, *_: Any) -> None:
        self._is_told = True

    def _obey(self) -> None:
        """A launcher that handles SIGTERM, as submitit does to requeue, decides what follows."""
        self._is_told = False
        if not callable(self._handler):
            raise SIGTERMException
        self._handler(signal.SIGTERM, None)

    def _write(self, task: Any) -> None:
        save_tensors({"format_version": _VERSION, **task.training_state()}, self.path)
        self._due = time.monotonic() + _SECONDS_PER_SAVE

    def _read(self) -> dict[str, Any]:
        try:
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            version = saved["format_version"]
        except Exception as error:
            raise InputError(f"{self.path} is damaged. Remove it to train afresh.") from error
        if version > _VERSION:
            raise InputError(f"{self.path} is from a later release. Upgrade rnsde-lightning.")
        return saved
