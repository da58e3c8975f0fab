"""The measurements in docs/results.md: `python -m experiments.benchmarks NAME ...`."""

import argparse
import os
import platform
from datetime import datetime
from importlib import import_module
from pathlib import Path

from experiments.tables import markdown

#: The module of each benchmark. It holds a function of the same name, from a folder to a table.
BENCHMARKS = {
    "default": "quality",
    "earthquake": "quality",
    "leak_free": "quality",
    "helix": "quality",
    "protein": "quality",
    "rna": "quality",
    "hurricanes": "quality",
    "ablation": "quality",
    "vessels": "routes",
    "storms": "routes",
    "coastal": "routes",
    "route_calls": "routes",
    "sinkhorn": "sinkhorn",
    "step_cost": "speed",
    "calls": "speed",
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs benchmarks and prints Markdown tables.")
    parser.add_argument("names", nargs="+", choices=[*BENCHMARKS, "all"])
    names = parser.parse_args().names
    folder = Path("outputs", f"benchmarks_{datetime.now():%Y-%m-%d_%H-%M-%S}_{os.getpid()}")
    print(f"{platform.machine()}, {os.cpu_count()} cores. Runs are kept in {folder}.")
    for name in BENCHMARKS if "all" in names else names:
        module = import_module(f"{__name__}.{BENCHMARKS[name]}")
        rows = getattr(module, name)(folder / name)
        columns = list(dict.fromkeys(column for row in rows for column in row))
        cells = ([row.get(column, "") for column in columns] for row in rows)
        print(f"\n{name}\n\n{markdown(columns, cells)}", end="", flush=True)
