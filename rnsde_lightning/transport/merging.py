"""Clouds whose points are merged where they lie far closer together than √ε."""

from typing import NamedTuple

import torch
from torch import Tensor

from rnsde_lightning.cores import parallel_map
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.tensors import seeded
from rnsde_lightning.transport.groups import Groups
from rnsde_lightning.transport.potential import soft_minimum

_CHECKED_POINTS, _COLUMNS_AT_ONCE, _GPU_COLUMNS = 512, 2048, 2**17


class Side(NamedTuple):
    """One cloud of a plan: [n, point_dim], [n] and [n]."""

    points: Tensor
    potential: Tensor
    weights: Tensor


def merged(manifold: Manifold, x: Tensor, a: Tensor, cell: float) -> tuple[Tensor, Tensor]:
    """One point for each cube of side `cell` that holds some of x, and the weights in each.

    It is their centre of mass. On a manifold without a logarithm it is the point nearest to that.
    """
    embedded, domain = manifold.embed(x), manifold.domain
    groups = Groups.in_cubes(embedded, cell)
    points = x[groups.representatives(embedded, a)]
    if domain.has_logmap:
        points = domain.expmap(points, groups.means(domain.logmap(points[groups.labels], x), a))
    return points, groups.totals(a)


def sampled_marginal(manifold: Manifold, side: Side, other: Side, epsilon: float) -> Tensor:
    """The plan's exact mass at some points of one side, as multiples of their weights.

    The points are drawn by weight, so the mean distance of these from 1 is the marginal error.
    """
    levels = torch.rand(_CHECKED_POINTS, generator=seeded(0), dtype=torch.float64)
    totals = side.weights.double().cumsum(0)
    rows = torch.searchsorted(totals, levels.to(totals.device) * totals[-1])
    x, f = side.points[rows], side.potential[rows]

    def mass_from(columns: Tensor) -> Tensor:
        y, g, b = (part[columns] for part in other)
        return ((f - soft_minimum(manifold.cost(x, y), g, b, epsilon)) / epsilon).exp()

    blocks = other.weights.nonzero()[:, 0].split(_COLUMNS_AT_ONCE if x.is_cpu else _GPU_COLUMNS)
    return torch.stack(list(parallel_map(mass_from, blocks, x.device))).sum(0)
