"""Regression on the drift of the Schrödinger bridge from each cloud to the next."""

from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Generator, Tensor

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.objectives.base import Objective, Progress
from rnsde_lightning.populations import Batch, Populations
from rnsde_lightning.registry import register
from rnsde_lightning.replay import replayed
from rnsde_lightning.solvers import Step
from rnsde_lightning.tensors import differentiating, normal, uniform
from rnsde_lightning.transport.coupling import draw_pairs

if TYPE_CHECKING:
    from rnsde_lightning.models import RNSDE

# Points on bridges are made once: this many in all, or this many paths for each point of the data.
_MOST_EXAMPLES, _PATHS_PER_POINT = 2**20, 16


@register
class BridgeMatching(Objective):
    """E |W(t, X_t) − log_X_t(Y) / (T − t)|², along Brownian bridges between pairs (X, Y).

    The pairs come from the entropic plan between one cloud and the next, with ε = β² Δt. The
    minimum is then the Schrödinger bridge: of all drifts that carry each cloud to the next under
    the noise β, the one of least energy. It trains `model.dynamics`, and simulates no path of it.
    """

    subject = "points"

    def prepare(
        self, model: "RNSDE", train: Populations, val: Populations, generator: Generator
    ) -> None:
        assert model.dynamics is not None
        sde, manifold, examples = model.dynamics, model.manifold, []
        for (x, y), (first, last) in zip(
            pairwise(train.points), pairwise(sde.arrivals), strict=True
        ):
            steps = sde.steps[first:last]
            count = min(_MOST_EXAMPLES // len(sde.steps), _PATHS_PER_POINT * max(len(x), len(y)))
            epsilon = sde.noise**2 * (steps[-1].stop - steps[0].start)
            pairs = draw_pairs(manifold, x, y, epsilon, count, generator)
            examples += _along_bridges(manifold, *pairs, steps, sde.noise, generator)
        #: For each step: the bridges' points at its start, and their drifts there.
        self.points, self.drifts = (torch.cat(part) for part in zip(*examples, strict=True))
        self.counts = torch.tensor([len(x) for x, _ in examples], device=self.points.device)
        self.offsets = self.counts.cumsum(0) - self.counts
        self.sizes = torch.stack([manifold.inner(*example).mean() for example in examples]) + 1e-30
        spans = [(step.start, step.stop) for step in sde.steps]
        self.spans = self.points.new_tensor(spans, dtype=torch.float64)

    def forward(
        self, model: "RNSDE", batch: Batch, progress: Progress, generator: Generator
    ) -> dict[str, Tensor]:
        return replayed(self._regress, model, batch.points.shape[1], generator)

    def _regress(self, model: "RNSDE", count: int, generator: Generator) -> dict[str, Tensor]:
        assert model.dynamics is not None
        which, row, share = uniform((3, count), self.spans, generator)
        step = (which * len(self.counts)).long()
        rows = self.offsets[step] + (row * self.counts[step]).long()
        start, stop = self.spans[step].T
        x, t = self.points[rows], start.lerp(stop, share)[:, None]
        error = model.dynamics.coefficients(t, x).drift - self.drifts[rows]
        loss = (model.manifold.inner(x, error) / self.sizes[step]).mean()
        return {"loss": loss, "bridge_matching": loss}


def _along_bridges(
    manifold: Manifold, x: Tensor, y: Tensor, steps: list[Step], noise: float, generator: Generator
) -> list[tuple[Tensor, Tensor]]:
    """Walks Brownian bridges from x to y. Gives the points and drifts at the start of each step."""
    examples = []
    for step in steps:
        length, left = step.stop - step.start, steps[-1].stop - step.start
        examples.append((x, drift := _towards(manifold, x, y) / left))
        kick = manifold.tangent(x, normal((len(x), manifold.noise_dim), x, generator))
        x = manifold.flow(x, length * drift + noise * (length * (1 - length / left)) ** 0.5 * kick)[
            0
        ]
    return examples


def _towards(manifold: Manifold, x: Tensor, y: Tensor) -> Tensor:
    """log_x(y), which is −∇ d²/2 on a manifold that has no logarithm of its own."""
    if manifold.has_logmap:
        return manifold.logmap(x, y)
    with differentiating(x) as leaf:
        (slope,) = torch.autograd.grad(manifold.dist(leaf, y).square().sum() / 2, leaf)
    return -manifold.egrad2rgrad(x, slope.nan_to_num())
