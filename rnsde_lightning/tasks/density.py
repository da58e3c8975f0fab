"""Densities and snapshots."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from torch import Tensor

from rnsde_lightning.evaluation import evaluate, validation_nll
from rnsde_lightning.models import DensityModel
from rnsde_lightning.populations import Populations, Split
from rnsde_lightning.tasks.base import Task


class DensityTask(Task[DensityModel, Split]):
    model_type = DensityModel
    subject = "points"
    validation_name = "val/nll"

    def validation_losses(self, val: Populations) -> Tensor:
        return validation_nll(self.model, val)

    def score(self, split: Split) -> dict[str, float]:
        return evaluate(self.model, split)

    def sample_many(self, split: Split, count: int) -> Tensor:
        return self.model.sample(count, seed=0)

    def draw(self, folder: Path, split: Split, labels: Sequence[str], is_earth: bool) -> list[Path]:
        # Here, so that training from the library does not wait for the map libraries.
        from rnsde_lightning.plots import draw_figures

        return draw_figures(folder, self.model, split, pd.DataFrame(self.history), labels, is_earth)
