"""Carrying on from where an earlier process stopped."""

import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities.exceptions import SIGTERMException

from rnsde_lightning.errors import InputError
from rnsde_lightning.files import replacing

_VERSION = 1
_SECONDS_PER_SAVE = 15.0


class Resumable(Callback):
    """Keeps the task's state in a file, and starts from that file if it is there.

    Batches and noise depend on the seed and the step alone, so with a step budget a resumed run
    ends on the same weights, bit for bit.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved = self._read() if path.exists() else None

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        if self._saved is not None:
            trainer.datamodule.first_step = self._saved["step"]  # type: ignore[attr-defined]

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if self._saved is not None:
            task.restore(self._saved)
        self._saved, self._due = None, time.monotonic() + _SECONDS_PER_SAVE

    def on_train_batch_start(self, trainer: Trainer, task: Any, *_: Any) -> None:
        if time.monotonic() >= self._due:
            self._write(task)

    def on_exception(self, trainer: Trainer, task: Any, exception: BaseException) -> None:
        # Lightning raises this between steps. Anything else may have struck in the middle of one.
        if isinstance(exception, SIGTERMException) and task.spent < 1:
            self._write(task)

    def _write(self, task: Any) -> None:
        with replacing(self.path) as scratch:
            torch.save({"format_version": _VERSION, **task.training_state()}, scratch)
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
