"""Timing a call or a command, with its peak memory."""

import multiprocessing
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch

from experiments.benchmarks import command_line

_ENOUGH_SECONDS = 1.0
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    #: The process's largest resident size, libraries included.
    gigabytes: float

    def __str__(self) -> str:
        return f"{figures(self.seconds)} ({self.gigabytes:.1f})"

    def cells(self) -> dict[str, str]:
        return {"Seconds": figures(self.seconds), "Peak memory, GB": f"{self.gigabytes:.2f}"}


def figures(value: float) -> str:
    """Two significant figures, or all the whole ones."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def time_once(call: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def best_time(call: Callable[[], object], repeats: int = 20) -> float:
    """The shortest of as many calls as fit in a second, in seconds."""
    # The last library's idle threads spin for a while, and would slow this one.
    time.sleep(0.2)
    times: list[float] = []
    while len(times) < repeats and sum(times) < _ENOUGH_SECONDS:
        times.append(time_once(call)[0])
    return min(times)


def call_cost(prepare: Callable[..., Callable[[], object]], *arguments: Any) -> Cost:
    """Of the call that `prepare(*arguments)` returns, in a process of its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([prepare.__module__, "rnsde_lightning.plots", "ot"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_measure, prepare, *arguments).result()


def command_cost(name: str, *arguments: str) -> Cost:
    """From start-up to exit."""
    return call_cost(_command, name, *arguments)


def _command(name: str, *arguments: str) -> Callable[[], object]:
    line = command_line(name, *arguments)
    return lambda: subprocess.run(line, check=True, stdout=sys.stderr)


def _measure(prepare: Callable[..., Callable[[], object]], *arguments: Any) -> Cost:
    is_command = prepare is _command
    seconds = best_time(prepare(*arguments), 1 if is_command else 20)
    who = resource.RUSAGE_CHILDREN if is_command else resource.RUSAGE_SELF
    return Cost(seconds, resource.getrusage(who).ru_maxrss * _RSS_UNIT / 1e9)
