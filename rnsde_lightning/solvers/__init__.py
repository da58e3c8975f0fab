"""Schemes that simulate an SDE on a manifold, and the densities that they give."""

from rnsde_lightning.solvers.base import Increment, Process, Solver, State
from rnsde_lightning.solvers.chart_euler import ChartEuler
from rnsde_lightning.solvers.driver import (
    SDE,
    SOLVERS,
    Simulation,
    SolverChoice,
    Stage,
    Step,
    even_steps,
    make_solver,
    simulate,
    walk,
)
from rnsde_lightning.solvers.fokker_planck import (
    FiniteVolumes,
    GridDensity,
    fokker_planck,
    has_grid,
)
from rnsde_lightning.solvers.frame_bundle import FrameBundle
from rnsde_lightning.solvers.geodesic_walk import GeodesicWalk
from rnsde_lightning.solvers.path_density import PathDensity

__all__ = [
    "SDE",
    "SOLVERS",
    "ChartEuler",
    "FiniteVolumes",
    "FrameBundle",
    "GeodesicWalk",
    "GridDensity",
    "Increment",
    "PathDensity",
    "Process",
    "Simulation",
    "Solver",
    "SolverChoice",
    "Stage",
    "State",
    "Step",
    "even_steps",
    "fokker_planck",
    "has_grid",
    "make_solver",
    "simulate",
    "walk",
]
