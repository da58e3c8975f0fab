"""The figures of a run."""

from rnsde_lightning.plots.figures import draw_figures

__all__ = ["draw_figures"]
