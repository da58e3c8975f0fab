"""Training with Lightning."""

from rnsde_lightning.tasks.budget import Budget
from rnsde_lightning.tasks.data import PopulationDataModule, SplitDataModule
from rnsde_lightning.tasks.density import DensityTask
from rnsde_lightning.tasks.training import fit, make_trainer, train

__all__ = [
    "Budget",
    "DensityTask",
    "PopulationDataModule",
    "SplitDataModule",
    "fit",
    "make_trainer",
    "train",
]
