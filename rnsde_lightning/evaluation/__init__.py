"""Scoring, with one fixed protocol for every model."""

from rnsde_lightning.evaluation.evaluator import evaluate, sampler_w2, validation_nll
from rnsde_lightning.evaluation.mass import total_mass
from rnsde_lightning.evaluation.wasserstein import wasserstein

__all__ = ["evaluate", "sampler_w2", "total_mass", "validation_nll", "wasserstein"]
