"""The Markov-diffusive Kantorovich loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models.rnsde.settings import SinkhornSettings
from rnsde_lightning.solvers import Solver, State, Step, walk
from rnsde_lightning.transport import Transport
from rnsde_lightning.transport.divergence import Divergence

# In mixing scales for each dimension. Noise alone hardly ever goes so far.
_LONGEST_STEP = 2.0


class Target(NamedTuple):
    """Points [m, point_dim] that the paths should match after `step` steps."""

    step: int
    points: Tensor
    #: Their mean squared spread: the unit of both ε and the loss.
    unit: float
    #: Whether each path began beside its own point.
    is_close: bool = False


@dataclass(frozen=True)
class KantorovichLoss:
    """The mean over times of the transport cost between paths and targets: (3), (36), (63).

    The `pathwise` gradient differentiates the whole walk. The `generator` gradient is (43),
    E Σ h ∂_θ L_θ A(X_s), over the steps since the previous target. There h L_θ A(x) is the mean
    change of A over one step from x, so each step is differentiated alone: no backpropagation
    through time, and no second derivative of the potential A.
    """

    solver: Solver
    sinkhorn: SinkhornSettings
    gradient: str = "pathwise"

    def __call__(
        self, x: Tensor, steps: Sequence[Step], targets: Sequence[Target], generator: Generator
    ) -> dict[str, Tensor]:
        """Walks from x. `targets` are in order of time. Also gives the share of `stopped` paths."""
        is_local = self.gradient == "generator"
        states = list(walk(self.solver, x, steps[: targets[-1].step], generator, detach=is_local))
        terms, previous = [], 0
        for target in targets:
            end = states[target.step].point
            clouds = end.detach() if is_local else end, target.points
            value, witness = match(self.solver.manifold, self.sinkhorn, *clouds, *target[2:])
            if is_local:
                window = torch.cat(
                    [state.point for state in states[previous + 1 : target.step + 1]]
                )
                change = witness(window).sum() / len(x)
                value = value + (change - change.detach())
            terms.append(value / target.unit)
            previous = target.step
        results = {"kantorovich": torch.stack(terms).mean()}
        results["overshoot"] = self._overshoot(states[1:])
        if (stopped := states[-1].stopped) is not None:
            results["stopped"] = stopped.float().mean()
        return results

    def _overshoot(self, states: Sequence[State]) -> Tensor:
        """A step that wraps round the manifold many times looks harmless to transport."""
        manifold = self.solver.manifold
        points = torch.cat([state.point for state in states])
        steps = torch.cat([state.arrival for state in states])
        squares = manifold.inner(points.detach(), steps) / manifold.mixing_scale**2
        return (squares / (_LONGEST_STEP**2 * manifold.dim)).clamp_min(1).log().mean()


def match(
    manifold: Manifold,
    settings: SinkhornSettings,
    x: Tensor,
    y: Tensor,
    unit: float,
    are_close: bool = False,
) -> Divergence:
    """Between two clouds of even weights, with ε counted in the squared length `unit`."""
    limits = settings.epsilon * unit, settings.tolerance, settings.max_iterations
    a, b = (cloud.new_full((len(cloud),), 1 / len(cloud)) for cloud in (x, y))
    return Transport(manifold, *limits, False, are_close).divergence(x, y, a, b, settings.debias)
