"""The mean of an SDE's log density over many points, with few paths for most of them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rnsde_lightning.tensors import seeded

_DOUBLINGS = 4
# In nats: the gain at which doubling stops, and the standard error that all the points must reach.
_TIGHT, _PRECISE = 0.002, 0.005
_THINNING, _FEWEST_POINTS = 4, 128


def mean_bound(
    log_prob: Callable[[Tensor, int, int], Tensor], count: int, most_paths: int, seed: int
) -> float:
    """A lower bound on the mean log density in nats, by multilevel Monte Carlo (Giles, 2008).

    The paths are doubled while that helps. The gap falls as 1 / paths, so it is the last gain. Once
    the mean is precise, only the gains are still unknown, and ever fewer points measure them.

    Args:
        log_prob: From rows [k], a number of paths and a seed, to estimates [k] for those points.
        count: The number of points.
        most_paths: For any one point.
        seed: That of the first round. The others take the numbers that follow.
    """
    rows, paths = torch.randperm(count, generator=seeded(seed)), -(-most_paths // 2**_DOUBLINGS)
    estimates = log_prob(rows, paths, seed).double()
    mean = float(estimates.mean())
    for doubling in range(_DOUBLINGS):
        halves = torch.stack([estimates, log_prob(rows, paths << doubling, seed + 1 + doubling)])
        estimates = halves.logsumexp(0) - math.log(2)
        gain = float(estimates.mean() - halves.mean())
        mean = float(estimates.mean()) if len(rows) == count else mean + gain
        if gain < _TIGHT:
            break
        # The variance of each estimate is twice its gap.
        if len(rows) < count or 2 * gain / count < _PRECISE**2:
            kept = max(len(rows) // _THINNING, _FEWEST_POINTS)
            rows, estimates = rows[:kept], estimates[:kept]
    return mean
