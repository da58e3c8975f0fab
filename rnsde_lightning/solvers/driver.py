"""The time loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import torch
from torch import Generator, Tensor

from rnsde_lightning.errors import InputError, require_choice, require_count, require_positive
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.solvers.base import Increment, Process, Solver, State
from rnsde_lightning.solvers.chart_euler import ChartEuler
from rnsde_lightning.solvers.frame_bundle import FrameBundle
from rnsde_lightning.solvers.geodesic_walk import GeodesicWalk
from rnsde_lightning.tensors import Array, as_tensor, normal, seeded

SOLVERS: dict[str, type[Solver]] = {
    solver.name: solver for solver in (GeodesicWalk, ChartEuler, FrameBundle)
}

#: W(t, x): a scalar tensor and [n, point_dim] points to tangent vectors.
Drift = Callable[[Tensor, Tensor], Tensor]
#: β, or β(t).
Diffusion = float | Tensor | Callable[[Tensor], Tensor | float]
#: A solver's name, a solver, or a class or partial that takes the manifold.
SolverChoice = str | Solver | Callable[[Manifold], Solver]


class Stage(Protocol):
    """The coefficients of one step, for paths in a given state."""

    def __call__(self, state: State, /) -> Increment: ...


class Step(NamedTuple):
    """One step of a process, between two of its times."""

    process: Process
    start: float
    stop: float

    def increment(self, x: Tensor) -> Increment:
        return self.process.increment(x, self.start, self.stop)

    def __call__(self, state: State) -> Increment:
        return self.increment(state.point)


def even_steps(process: Process, start: float, stop: float, count: int) -> list[Step]:
    times = [start + (stop - start) * index / count for index in range(count)] + [stop]
    return [Step(process, *interval) for interval in pairwise(times)]


def make_solver(choice: SolverChoice, manifold: Manifold) -> Solver:
    if isinstance(choice, Solver):
        return choice
    if isinstance(choice, str):
        require_choice("solver", choice, SOLVERS)
        return SOLVERS[choice](manifold)
    return choice(manifold)


def walk(
    solver: Solver, x: Tensor, steps: Sequence[Stage], generator: Generator, detach: bool = False
) -> Iterator[State]:
    """The state at the start and after each step. With `detach`, gradients stop at every step."""
    state = solver.init(x)
    yield state
    for step in steps:
        if detach:
            state = State(*(part if part is None else part.detach() for part in state))  # type: ignore[arg-type]
        noise = normal((len(x), solver.manifold.noise_dim), x, generator)
        state = solver.step(state, step(state), noise)
        yield state


@dataclass(frozen=True)
class SDE:
    """dX = W(t, X) dt + β(t) dB, with coefficients given as functions."""

    manifold: Manifold
    drift: Drift | None = None
    diffusion: Diffusion = 1.0

    def increment(self, x: Tensor, start: float, stop: float) -> Increment:
        time = x.new_full((), start)
        beta = self.diffusion(time) if callable(self.diffusion) else self.diffusion
        scale = torch.as_tensor(beta, dtype=x.dtype, device=x.device) * math.sqrt(stop - start)
        if self.drift is None:
            return Increment(torch.zeros_like(x), scale)
        drift = self.manifold.proju(x, as_tensor(self.drift(time, x)).to(x))
        return Increment(drift * (stop - start), scale)


@dataclass(frozen=True)
class Simulation:
    #: Where the paths end, in the shape of the starting points.
    end: Tensor
    #: [steps + 1, n, point_dim], if it was asked for.
    path: Tensor | None
    #: The last frames [n, dim, point_dim], from `frame_bundle`.
    frame: Tensor | None
    #: Which paths were stopped, from `chart_euler` with a stopping time.
    stopped: Tensor | None


def simulate(
    manifold: Manifold,
    x: Array,
    drift: Drift | None = None,
    diffusion: Diffusion = 1.0,
    time: float = 1.0,
    steps: int = 100,
    solver: SolverChoice = "geodesic_walk",
    seed: int | None = None,
    keep_path: bool = False,
) -> Simulation:
    """Runs dX = W(t, X) dt + β(t) dB from the points x [..., point_dim], differentiably.

    The generator is W·∇ + (β²/2) Δ. The drift is projected on the tangent space.
    """
    x = manifold.as_points(x, "starting points")
    require_count(steps=steps)
    if time != 0:
        require_positive(time=time)
    if isinstance(diffusion, int | float) and not 0 <= diffusion < math.inf:
        raise InputError(f"diffusion must be zero or positive, but it is {diffusion}.")
    schedule = even_steps(SDE(manifold, drift, diffusion), 0.0, time, steps)
    start = x.reshape(-1, manifold.point_dim)
    path = []
    for state in walk(
        make_solver(solver, manifold), start, schedule, seeded(seed, device=x.device)
    ):
        if keep_path:
            path.append(state.point)
    kept = torch.stack(path) if keep_path else None
    return Simulation(state.point.reshape(x.shape), kept, state.frame, state.stopped)
