"""Whole runs on a GPU, beside two cores of the same machine."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from experiments.benchmarks import Table, command_line
from experiments.benchmarks.timing import figures
from experiments.folder import METRICS, Folder
from rnsde_lightning.devices import choose_device

_TWO_CORES = "trainer=cpu trainer.threads=2"
_RUNS = (
    *(f"data=fire {way}" for way in (_TWO_CORES, "trainer=auto")),
    *(f"data=fire trainer=gpu budget.steps={steps}" for steps in (1000, 2000)),
    *(f"data=hurricanes {way}" for way in (_TWO_CORES, "trainer=auto")),
)
_JOBS = 4


def gpu(folder: Path, runs: Sequence[str] = _RUNS) -> Table:
    """The score is the test NLL for points, and the forecasts' energy score in km for routes."""
    choose_device("cuda")
    rows = []
    for index, overrides in enumerate(runs):
        _run(*overrides.split(), f"hydra.run.dir={folder / str(index)}")
        metrics = Folder(folder / str(index)).read(METRICS)
        score = metrics.get("test/nll") or metrics["test/forecast/energy_km"]
        rows.append({"Run": f"`{overrides}`", "Training, s": figures(metrics["train_seconds"])})
        rows[-1] |= {"Steps": f"{metrics['train_steps']:,}", "Score": f"{score:.3f}"}
        rows[-1]["Mass"] = f"{metrics['test/mass']:.2f}" if "test/mass" in metrics else ""
        print(rows[-1], file=sys.stderr, flush=True)
    return rows


def gpu_sharing(folder: Path) -> Table:
    """The longest training time among jobs that share one card."""
    choose_device("cuda")
    launcher = "hydra/launcher=joblib", f"hydra.launcher.n_jobs={_JOBS}", "trainer.threads=2"
    seeds = ",".join(map(str, range(_JOBS)))
    _run("data=fire", f"seed={seeds}", *launcher, f"hydra.sweep.dir={folder}", "-m")
    seconds = max(Folder(folder / str(job)).read(METRICS)["train_seconds"] for job in range(_JOBS))
    return [{"Jobs at once": str(_JOBS), "Training, s": figures(seconds)}]


def _run(*arguments: str) -> None:
    line = command_line("run", "figures=false", "logger=none", *arguments)
    subprocess.run(line, check=True, stdout=sys.stderr)
