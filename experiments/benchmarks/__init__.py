"""The measurements in docs/results.md and docs/performance.md."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from datetime import datetime
from importlib import import_module
from pathlib import Path

from experiments.launch import one_message
from experiments.tables import markdown
from rnsde_lightning.errors import InputError, require_choice

Table = list[dict[str, str]]

#: The named experiments in conf/experiment/table whose runs make each table of scores.
SWEEPS = {
    "models": ["sphere_models", "helix_models", "protein_models"],
    "helix": ["helix_models"],
    "protein": ["protein_models"],
    "leak_free": ["leak_free"],
    "earthquake": ["random_splits"],
    "rna": ["rna"],
    "reverse_kl": ["rcpm_reverse_kl", "emsre_reverse_kl"],
    "ablation": ["paper_loss", "flow_networks"],
    "manifolds": ["mesh", "rotations", "hypersphere"],
    "hurricanes": ["snapshots"],
    **{name: [name, f"{name}_odes"] for name in ("vessels", "storms", "coastal")},
}
#: The module of each other one. It holds a function of the same name, from a folder to a table.
MEASUREMENTS = {
    "sizes": "quality",
    "quick": "quality",
    "meshes": "meshes",
    "analyst": "analyst",
    "small_fleets": "analyst",
    "cliper": "storms",
    "known_dynamics": "dynamics",
    "alanine": "dynamics",
    "storm_dynamics": "dynamics",
    "relaxation_peers": "dynamics",
    "kantorovich": "kantorovich",
    "epsilon": "kantorovich",
    "bridges": "kantorovich",
    "snapshots": "kantorovich",
    "wrapped_normals": "noncompact",
    "wrapped_normals_far": "noncompact",
    "products": "noncompact",
    "density_heuristics": "heuristics",
    "dimension_heuristics": "heuristics",
    "route_heuristics": "heuristics",
    "outlier_heuristics": "heuristics",
    "context_modes": "context",
    "context_protein": "context",
    "context_storms": "context",
}
#: Likewise for docs/performance.md. They run when none is named.
TIMINGS = {
    "sinkhorn": "sinkhorn",
    "divergence": "divergence",
    "brownian": "brownian",
    "race": "race",
    "sampling": "race",
    "queries": "race",
    "calls": "calls",
    "commands": "commands",
    "default": "commands",
    "parallel": "commands",
    "reading": "commands",
    "step_cost": "training",
    "overhead": "training",
    "large_batch": "training",
    "second_core": "training",
    "operations": "operations",
    "gpu": "gpu",
    "gpu_sharing": "gpu",
    "route_calls": "routes",
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs benchmarks and prints their tables.")
    known = [*TIMINGS, *SWEEPS, *MEASUREMENTS]
    listed = f"{', '.join(known)}, or all. By default every timing, which takes two hours"
    parser.add_argument("names", nargs="*", default=list(TIMINGS), metavar="NAME", help=listed)
    parser.add_argument(
        "--folder", type=Path, help="for the runs. Those of `race` there are reused"
    )
    options = parser.parse_args()
    names = options.names
    if "all" in names:
        names = [name for name in known if name not in ("helix", "protein")]
    stamp = f"benchmarks_{datetime.now():%Y-%m-%d_%H-%M-%S}_{os.getpid()}"
    folder = options.folder or Path("outputs", stamp)
    with one_message():
        for name in names:
            require_choice("benchmark", name, known)
    print(f"{_hardware()}. Runs are kept in {folder}.")
    for name in names:
        print(f"\n{name}\n", flush=True)
        try:
            (_sweep if name in SWEEPS else _measure)(name, folder / name)
        except InputError as error:
            # Such as a peer or a data set that is missing. The others need not wait for it.
            print(f"Skipped: {error}")


def _hardware() -> str:
    import torch

    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{platform.machine()}, {os.cpu_count()} cores{gpu}, torch {torch.__version__}"


def command_line(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"experiments.{name}", *arguments]


def _sweep(name: str, folder: Path) -> None:
    for experiment in SWEEPS[name]:
        overrides = f"experiment=table/{experiment}", f"hydra.sweep.dir={folder / experiment}"
        # `compare` lists any job that failed.
        subprocess.run(command_line("run", *overrides, "logger=none"), stdout=sys.stderr)
    subprocess.run(command_line("compare", str(folder)), check=True)


def _measure(name: str, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{name}_", dir=folder.parent))
    rows = getattr(import_module(f"{__name__}.{(MEASUREMENTS | TIMINGS)[name]}"), name)(folder)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = ([row.get(column, "") for column in columns] for row in rows)
    print(markdown(columns, cells), end="", flush=True)
