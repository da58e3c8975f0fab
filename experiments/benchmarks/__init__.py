"""The measurements in docs/results.md: `python -m experiments.benchmarks NAME ...`."""

import argparse
import os
import platform
import subprocess
import sys
from datetime import datetime
from importlib import import_module
from pathlib import Path

from experiments.tables import markdown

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
    "sinkhorn": "sinkhorn",
    "default": "commands",
    "parallel": "commands",
    "reading": "commands",
    "step_cost": "speed",
    "calls": "speed",
    "route_calls": "routes",
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs benchmarks and prints their tables.")
    parser.add_argument("names", nargs="+", choices=[*SWEEPS, *MEASUREMENTS, "all"])
    names = parser.parse_args().names
    if "all" in names:
        names = [name for name in (*SWEEPS, *MEASUREMENTS) if name not in ("helix", "protein")]
    folder = Path("outputs", f"benchmarks_{datetime.now():%Y-%m-%d_%H-%M-%S}_{os.getpid()}")
    print(f"{platform.machine()}, {os.cpu_count()} cores. Runs are kept in {folder}.")
    for name in names:
        print(f"\n{name}\n", flush=True)
        (_sweep if name in SWEEPS else _measure)(name, folder / name)


def command_line(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"experiments.{name}", *arguments]


def _sweep(name: str, folder: Path) -> None:
    for experiment in SWEEPS[name]:
        overrides = f"experiment=table/{experiment}", f"hydra.sweep.dir={folder / experiment}"
        # `compare` lists any job that failed.
        subprocess.run(command_line("run", *overrides, "logger=none"), stdout=sys.stderr)
    subprocess.run(command_line("compare", str(folder)), check=True)


def _measure(name: str, folder: Path) -> None:
    folder.mkdir(parents=True)
    rows = getattr(import_module(f"{__name__}.{MEASUREMENTS[name]}"), name)(folder)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = ([row.get(column, "") for column in columns] for row in rows)
    print(markdown(columns, cells), end="", flush=True)
