"""Pairs of points drawn from the entropic plan between two clouds."""

import math
from collections.abc import Sequence

import torch
from scipy.spatial import KDTree
from torch import Generator, Tensor

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.transport.sinkhorn import sinkhorn

_SOLVED_POINTS, _ROWS_AT_ONCE = 2048, 1024
_TOLERANCE, _MOST_ITERATIONS = 1e-3, 500
_ESTIMATED_POINTS, _ESTIMATED_INTERVALS = 512, 8
# Finite clouds scatter a little less than their laws. This also leaves some noise where none is
# needed, which densities call for, and which widens a Gaussian cloud midway by under 1%.
_SCATTER = 0.9


def even_rows(manifold: Manifold, x: Tensor, count: int) -> Tensor | slice:
    """At most `count` rows of x, evenly along a k-d tree, so that regions keep their shares."""
    if len(x) <= count:
        return slice(None)
    tree = KDTree(manifold.embed(x.detach()).cpu().numpy(), leafsize=2, balanced_tree=False)
    places = (2 * torch.arange(count) + 1) * len(x) // (2 * count)
    return torch.tensor(tree.indices)[places].to(x.device)


def thinned(manifold: Manifold, x: Tensor, count: int) -> Tensor:
    """The points of `even_rows`."""
    return x[even_rows(manifold, x, count)]


def draw_pairs(
    manifold: Manifold, x: Tensor, y: Tensor, epsilon: float, count: int, generator: Generator
) -> tuple[Tensor, Tensor]:
    """About `count` pairs of the plan of OT_ε(x, y), as two tensors [pairs, point_dim].

    The potential is solved on thinned clouds. Each point of y then draws its partners from it.
    """
    x, few = (thinned(manifold, cloud, _SOLVED_POINTS) for cloud in (x, y))
    f = sinkhorn(manifold.cost(x, few), epsilon, _TOLERANCE, max_iterations=_MOST_ITERATIONS).f
    y = thinned(manifold, y, count)
    each, partners = round(count / len(y)), []
    for block in y.split(_ROWS_AT_ONCE):
        chances = ((f - manifold.cost(block, x)) / epsilon).softmax(-1)
        partners.append(chances.multinomial(each, replacement=True, generator=generator))
    return x[torch.cat(partners).flatten()], y.repeat_interleave(each, 0)


def least_drift_noise(
    manifold: Manifold, clouds: Sequence[Tensor], times: Sequence[float], low: float, high: float
) -> float:
    """The noise β, from `low` to `high`, whose bridges between the clouds need the least drift.

    The drift's energy is least where the plan for ε = β² Δt scatters each point's partners as
    widely as that noise alone would. For Brownian motion with a steady drift, this is the true β.
    """
    last = len(clouds) - 2
    chosen = {round(k * last / (_ESTIMATED_INTERVALS - 1)) for k in range(_ESTIMATED_INTERVALS)}
    ladder = torch.logspace(math.log10(high), math.log10(low), 9).tolist()
    excess = torch.zeros(len(ladder))
    for k in sorted(chosen):
        x, y = (thinned(manifold, cloud, _ESTIMATED_POINTS).double() for cloud in clouds[k : k + 2])
        cost, embedded, solved = manifold.cost(x, y), manifold.embed(y), None
        embedded = embedded - embedded.mean(0)
        for rung, noise in enumerate(ladder):
            epsilon = noise**2 * (times[k + 1] - times[k])
            solved = sinkhorn(
                cost, epsilon, _TOLERANCE, warm_start=solved, max_iterations=_MOST_ITERATIONS
            )
            plan = ((solved.g - cost) / epsilon).softmax(-1)
            scatter = plan @ embedded.square().sum(-1) - (plan @ embedded).square().sum(-1)
            ratio = float(scatter.median()) / (_SCATTER * manifold.dim * epsilon)
            excess[rung] += math.log(max(ratio, 1e-9))
    if not (excess > 0).any():
        return low
    if (rung := int((excess > 0).int().argmax())) == 0:
        return high
    share = float(excess[rung] / (excess[rung] - excess[rung - 1]))
    return ladder[rung] * (ladder[rung - 1] / ladder[rung]) ** share
