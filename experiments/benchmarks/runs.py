"""Running the same command that users run."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import torch

Table = list[dict[str, str]]


def run_all(folder: Path, jobs: Sequence[str], one_core: bool = False) -> pd.DataFrame:
    """The metrics and `wall_seconds` for each line of overrides. `one_core` runs them abreast."""
    environment = os.environ | ({"OMP_NUM_THREADS": "1"} if one_core else {})

    def run(index: int) -> dict[str, float]:
        where = folder / str(index)
        overrides = [*jobs[index].split(), "logger.mode=offline", f"hydra.run.dir={where}"]
        started = time.perf_counter()
        command = [sys.executable, "-m", "experiments.run", *overrides]
        subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
        metrics = json.loads((where / "metrics.json").read_text())
        return metrics | {"wall_seconds": time.perf_counter() - started}

    with ThreadPoolExecutor(torch.get_num_threads() if one_core else 1) as pool:
        return pd.DataFrame(pool.map(run, range(len(jobs))))
