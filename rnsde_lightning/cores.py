"""Sharing independent pieces of work among the cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def share_out(
    work: Callable[[Piece], Result], pieces: Sequence[Piece], device: torch.device
) -> Iterator[Result]:
    """The results in order, computed without a graph.

    torch splits only large operations among its threads. Giving each thread whole pieces keeps all
    of them busy through the small ones too.
    """
    threads, work = torch.get_num_threads(), torch.no_grad()(work)
    if device.type != "cpu" or min(threads, len(pieces)) < 2:
        yield from map(work, pieces)
        return
    pool = ThreadPoolExecutor(threads, initializer=_keep_to_one_core)
    try:
        yield from pool.map(work, pieces)
    finally:
        pool.shutdown(cancel_futures=True)
        # A thread's setting also becomes that of threads yet to start.
        torch.set_num_threads(threads)


def _keep_to_one_core() -> None:
    # A thread takes up the process's setting when first asked, which would undo ours.
    torch.get_num_threads()
    torch.set_num_threads(1)
