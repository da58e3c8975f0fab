"""Timing a call."""

import time
from collections.abc import Callable


def best_time(call: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of several calls, in seconds."""
    # The last library's idle threads spin for a while, and would slow this one.
    time.sleep(0.3)
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)
