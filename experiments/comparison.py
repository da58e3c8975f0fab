"""What `experiments.compare` writes."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import wandb

from experiments.folder import DATA, HISTORY, METRICS, Folder
from experiments.pooling import Run, find_runs, pool
from experiments.tables import markdown, show
from experiments.tracking import tracking
from experiments.writing import Output
from rnsde_lightning.errors import InputError
from rnsde_lightning.models import DensityModel, load
from rnsde_lightning.plots.comparison import densities_figure, race_figure
from rnsde_lightning.plots.figures import has_map, save_figures

_LEFT_OUT = ["train_steps", "test/mass_error", "test/nll_is_bound"]
_COSTS = ["train_seconds", "sample_seconds", "parameters"]


def write_comparison(roots: Sequence[Path], output: Path, to_wandb: bool = True) -> pd.DataFrame:
    """Returns the table of numbers: a row for each model on each data set."""
    runs, troubles = find_runs(roots)
    print(*troubles, sep="\n", end="\n" * bool(troubles), file=sys.stderr)
    if not runs:
        raise InputError(f"There is no finished run in {', '.join(map(str, roots))}.")
    pools, folder = pool(runs), Folder(output)
    # An earlier comparison is replaced. Some of its names without the others are the user's files.
    if 0 < sum(f"table.{kind}" in folder for kind in ("csv", "md", "tex")) < 3:
        raise InputError(f"{output} holds a table of your own. Choose another --output.")
    rows = [
        _pooled(data, model, same)
        for data, models in pools.items()
        for model, same in models.items()
    ]
    numbers, texts = (pd.DataFrame(list(column)) for column in zip(*rows, strict=True))
    texts = texts.fillna("")
    header, cells = list(texts), texts.to_numpy().tolist()
    show(header, cells)
    Output(output / "table.csv", overwrite=True, is_map=False).write(numbers)
    folder.write("table.md", markdown(header, cells) + "".join(f"\n- {t}\n" for t in troubles))
    folder.write("table.tex", _latex(texts))
    figures = save_figures(output, dict(_figures(pools)))
    logger = {key: runs[0].settings["logger"].get(key) for key in ("project", "entity", "mode")}
    logger |= {"enabled": to_wandb and runs[0].settings["logger"]["enabled"], "job_type": "compare"}
    with tracking(logger, {}, output) as tracker:
        if tracker is not None:
            tracker.log_results({"comparison": wandb.Table(dataframe=numbers)}, figures)
    print(f"Saved in {output}")
    return numbers


def _pooled(data: str, model: str, runs: list[Run]) -> tuple[dict, dict[str, str]]:
    """One row as numbers, and as text."""
    metrics = pd.DataFrame([run.folder.read(METRICS) for run in runs])
    is_bound = bool(metrics.get("test/nll_is_bound", pd.Series([0])).any())
    seeds = " ".join(map(str, sorted(run.settings["seed"] for run in runs)))
    texts = {"data": data, "model": model, "seeds": seeds}
    numbers: dict = dict(texts)
    for key in sorted(metrics.columns.difference(_LEFT_OUT, sort=False), key=_COSTS.__contains__):
        name, mean, spread = key.removeprefix("test/"), metrics[key].mean(), metrics[key].std()
        numbers |= {name: mean, f"{name}_sd": spread}
        texts[name] = f"{mean:,.0f}" if key == "parameters" else f"{mean:.4g}"
        if len(runs) > 1 and key not in _COSTS:
            texts[name] += f" ± {spread:.2g}"
    if is_bound:
        texts["nll"] = "≤ " + texts["nll"]
    return numbers, texts


def _latex(texts: pd.DataFrame) -> str:
    table = texts.to_latex(index=False, escape=True)
    return table.replace("±", r"$\pm$").replace("≤", r"$\le$")


def _figures(pools: dict[str, dict[str, list[Run]]]) -> Iterator[tuple]:
    histories = {
        data: {
            model: [pd.read_csv(r.folder.path / HISTORY) for r in runs if HISTORY in r.folder]
            for model, runs in models.items()
        }
        for data, models in pools.items()
    }
    if any(found for models in histories.values() for found in models.values()):
        yield "quality_by_time", race_figure(histories)
    for index, (data, models) in enumerate(pools.items()):
        loaded = {model: load(runs[0].folder.path) for model, runs in models.items()}
        drawn = {
            n: m for n, m in loaded.items() if isinstance(m, DensityModel) and has_map(m.manifold)
        }
        # Synthetic data has no checksum, and does not lie on Earth.
        is_earth = next(iter(models.values()))[0].folder.read(DATA)["sha256"] is not None
        if drawn:
            yield f"densities_{index}", densities_figure(data, drawn, is_earth)
