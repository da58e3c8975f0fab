"""Several models side by side."""

import math
import textwrap

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rnsde_lightning.models import DensityModel
from rnsde_lightning.plots.curves import TITLES
from rnsde_lightning.plots.density import colour_scale, estimate_density, panels
from rnsde_lightning.plots.figures import choose_view

_SAMPLES, _COLUMNS, _LABEL_WIDTH = 30_000, 3, 50


def race_figure(histories: dict[str, dict[str, list[pd.DataFrame]]]) -> Figure:
    """Validation scores against wall-clock time: a panel for each data set, a line for each run."""
    figure = Figure((4.5 * len(histories), 5), layout="constrained")
    grid = figure.subplots(1, len(histories), squeeze=False)
    for axes, (data, models) in zip(grid.flat, histories.items(), strict=True):
        keys = []
        for index, (model, runs) in enumerate(models.items()):
            keys += [Line2D([], [], color=f"C{index}", label=_literal(model))] * bool(runs)
            for history in runs:
                (name,) = history.filter(like="val/")
                curve = history[["seconds", name]].dropna()
                axes.plot(curve["seconds"], curve[name], ".-", color=f"C{index}", linewidth=1)
                axes.set_ylabel(TITLES[name])
        axes.set(title=_literal(data), xlabel="seconds", xlim=(0, None))
        axes.legend(handles=keys, fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.2))
    return figure


def densities_figure(data: str, models: dict[str, DensityModel], is_earth: bool) -> Figure:
    """On one colour scale, for models on one 2-D manifold."""
    samples = [model.sample(_SAMPLES, seed=0).cpu() for model in models.values()]
    manifold = next(iter(models.values())).manifold
    view = choose_view(manifold, torch.cat(samples), manifold.coordinate_names, is_earth)
    densities = [estimate_density(view, cloud) for cloud in samples]
    columns, scale = min(len(models), _COLUMNS), colour_scale(np.stack(densities))
    rows = math.ceil(len(models) / columns)
    figure = panels(view, rows, columns, 5 * columns)
    for index, (name, density) in enumerate(zip(models, densities, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        image = view.shade(axes, density, scale)
        view.frame(axes, _literal(name))
    figure.colorbar(image, ax=figure.axes, shrink=0.7, label="density per unit area")
    figure.suptitle(_literal(data))
    return figure


def _literal(text: str) -> str:
    return textwrap.fill(text, _LABEL_WIDTH).replace("$", r"\$")
