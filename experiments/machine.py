"""Sharing one machine among the parallel jobs of a sweep."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import joblib
import torch
from filelock import FileLock, Timeout


@contextmanager
def share_of_machine(
    trainer: dict[str, Any], sweep: Path, workers: int, jobs: int
) -> Iterator[dict[str, Any]]:
    """The trainer's settings with an even share of the cores, and the GPUs dealt round.

    Args:
        workers: joblib's `n_jobs`, where −1 stands for one on each core.
    """
    abreast = min(joblib.effective_n_jobs(workers), jobs)
    shared = trainer | {"threads": trainer.get("threads") or max(1, joblib.cpu_count() // abreast)}
    gpus = 0 if trainer["accelerator"] == "cpu" else torch.cuda.device_count()
    # Jobs end in any order, so a job's number does not say which GPU is free.
    with _free_seat(sweep) as seat:
        yield shared | ({"devices": [seat % gpus]} if gpus and trainer["devices"] == 1 else {})


@contextmanager
def _free_seat(sweep: Path) -> Iterator[int]:
    for seat in count():
        try:
            held = FileLock(sweep / ".seats" / str(seat)).acquire(blocking=False)
        except Timeout:
            continue
        with held:
            yield seat
        return
