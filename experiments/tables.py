"""Results as tables for people."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

_NOTES = {
    "w2_floor": "training points in place of samples",
    "nll_true": "of the law that made the data",
    "reverse_kl": "from the model to that law",
    "ess": "effective share of its samples",
    "mge": "rad², over the samples",
    "mge_of_mean": "rad², of their mean",
    "coverage90": "0.9 is right",
    "sample_seconds": "for 10,000 points or paths",
}


def show_metrics(metrics: dict[str, float], folder: Path) -> None:
    shown, notes = dict(metrics), dict(_NOTES)
    if "test/nll" in shown:
        notes["nll"] = "nats, an upper bound" if shown.pop("test/nll_is_bound") else "nats, exact"
        notes["mass"] = f"± {shown.pop('test/mass_error'):.3f}"
    rows = (
        (
            name,
            f"{value:,}" if isinstance(value, int) else f"{value:.4g}",
            notes.get(name.rpartition("/")[2], ""),
        )
        for name, value in shown.items()
    )
    show(["Metric", "Value", ""], rows)
    print(f"Saved in {folder}")


def show(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Never cut to the terminal's width, which would hide digits."""
    table = Table(*header)
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=1000).print(table)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |\n" for line in lines
    )
