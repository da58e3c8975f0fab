"""Forward paths that meet the backward ones (Milstein, Schoenmakers and Spokoiny, 2004)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Generator, Tensor
from torch.quasirandom import SobolEngine

from rnsde_lightning.cores import block_sizes, parallel_map
from rnsde_lightning.manifolds import FlatTorus, Sphere
from rnsde_lightning.solvers.base import Increment, Solver
from rnsde_lightning.solvers.driver import Step
from rnsde_lightning.solvers.geodesic_walk import GeodesicWalk
from rnsde_lightning.solvers.noise import log_gaussian
from rnsde_lightning.tensors import seeded, uniform

# Their number is this share of all the backward paths, up to a limit for each of a point's.
_SHARE, _MOST_PER_PATH = 1 / 12, 512
#: The most points that may share one set of them.
MOST_SHARING = 12_288
# Fewer save too few steps, and more take too much memory.
_FEWEST, _MOST = 2048, 2**17
# A pilot of other paths chooses where to meet, so that the choice cannot bias the estimate.
_PILOT_SHARE, _FEWEST_NEIGHBOURS = 1 / 8, 4
# These two add about as much variance as the saved steps had. Each is divided by that variance: the
# forward paths near a point for each of its backward ones, and those that a backward one is joined
# to for each step's worth of noise that is left.
_NEARBY, _DRAWS = 0.36, 7.0
_MOST_VARIANCE, _MOST_DRAWS = 2.2, 96
# In more dimensions, joining paths adds more variance than it saves.
_MOST_DIMENSIONS = 2
_ENTRIES_AT_ONCE = 2**19


class _Stage(NamedTuple):
    """The forward paths at one step."""

    points: Tensor
    increment: Increment
    #: The mean of the embedded points after the drift.
    origin: Tensor
    #: Those points, measured from it, and their squared lengths: [embedding_dim + 1, count].
    arrivals: Tensor


class ForwardPaths:
    """An unbiased estimate of the density after each step, from paths that all points share.

    That density is the mean over forward paths of the step's Gaussian, so a backward path can stop
    there. It stops early where forward paths are dense, and goes on to the prior where none came.

    Args:
        solver: A geodesic walk, on a sphere or a flat torus.
        steps: The steps of the SDE, whose noise is the same everywhere.
        start: Draws [count, point_dim] points of the prior.
        y: The points [n, point_dim] whose density is wanted.
        paths: The number of backward paths from each.
        variance: That of a whole backward path's weight, over the square of its mean.
        seed: That of the forward paths.
    """

    def __init__(
        self,
        solver: Solver,
        steps: Sequence[Step],
        start: Callable[[int, Generator], Tensor],
        y: Tensor,
        paths: int,
        variance: float,
        seed: int,
    ) -> None:
        self.solver, self.manifold, self._start = solver, solver.manifold, start
        count, variance = _count(len(y), paths), min(max(variance, 1e-3), _MOST_VARIANCE)
        with torch.no_grad():
            scales = torch.cat([step.increment(y[:1]).scale.flatten() for step in steps])
        noise_left = scales.square().flip(0).cumsum(0).flip(0)
        self._draws = math.ceil(_DRAWS * (noise_left / scales.square()).median() / variance)
        #: For each point, the number of steps that the forward paths take for it, [n].
        self.covered = torch.zeros(len(y), dtype=torch.long)
        if self._draws <= _MOST_DRAWS:
            ends = self._simulate(steps, round(_PILOT_SHARE * count), seeded(seed, 0, 0))[1]
            radii = self._radii(ends, y, _NEARBY / variance * _PILOT_SHARE * paths)
            covered = (self.manifold.dim * noise_left >= radii.square()).sum(1)
            # A longer step could also arrive by another way round the manifold.
            self.covered = covered * (scales[covered - 1] <= self.manifold.flat_scale)
        needed = steps[: int(self.covered.max())]
        self._stages = self._simulate(needed, count, seeded(seed, 0, 1))[0]

    @staticmethod
    def are_useful(solver: Solver, y: Tensor, paths: int) -> bool:
        """Whether they can serve this solver and would save time. On a GPU they would not."""
        manifold = solver.manifold
        # On these, `embed` keeps short lengths, and densities are with respect to the metric.
        is_even = all(type(part) in (Sphere, FlatTorus) for part in manifold.factors)
        is_known = is_even and type(solver) is GeodesicWalk
        is_quick = y.is_cpu and manifold.dim <= _MOST_DIMENSIONS
        return is_known and is_quick and _count(len(y), paths) >= _FEWEST

    def log_prob(self, index: int, x: Tensor, generator: Generator) -> Tensor:
        """The log density [n, paths] after that step, at each point's paths [n, paths, ·]."""
        manifold, stage = self.manifold, self._stages[index]
        blocks = x.split(max(1, _ENTRIES_AT_ONCE // len(stage.points)))
        drawn = [self._draw(stage, block, generator) for block in blocks]
        rows, log_chances = (torch.cat(parts).flatten() for parts in zip(*drawn, strict=True))
        starts = stage.points.index_select(0, rows)
        way = manifold.logmap(starts, x.flatten(0, 1).repeat_interleave(self._draws, 0))
        deviation = way - stage.increment.shift.index_select(0, rows)
        log_steps = log_gaussian(manifold, starts, stage.increment.scale, deviation)
        log_ratios = log_steps - manifold.log_exp_volume(starts, way) - log_chances
        log_norm = math.log(self._draws * len(stage.points)) + manifold.dim / 2 * math.log(math.tau)
        return log_ratios.view(*x.shape[:2], -1).logsumexp(-1) - log_norm

    def _draw(self, stage: _Stage, x: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """Forward paths that arrive near each point's backward ones, and their log chances."""
        embedded = self.manifold.embed(x) - stage.origin
        centres = embedded.mean(1)
        spread = (embedded - centres[:, None]).square().sum(-1).mean(1, True) / self.manifold.dim
        # The last term allows for rounding in the expanded squares.
        variance = spread + stage.increment.scale.square() + 1e-6 * centres.square().sum(1, True)
        terms = torch.cat([2 * centres, -torch.ones_like(spread)], 1)
        bits = (terms / (2 * math.log(2) * variance)).float() @ stage.arrivals
        # The floor leaves every path a chance, which keeps the estimate unbiased.
        weights = bits.sub_(bits.amax(1, True)).clamp_min_(-16).exp2_()
        totals = weights.cumsum(1)
        strata = torch.arange(self._draws) + uniform((*x.shape[:2], self._draws), totals, generator)
        rows = torch.searchsorted(totals, strata.flatten(1) * (totals[:, -1:] / self._draws))
        rows = rows.clamp_max_(totals.shape[1] - 1)
        return rows, (weights.gather(1, rows) / totals[:, -1:]).log()

    def _simulate(
        self, steps: Sequence[Step], count: int, generator: Generator
    ) -> tuple[list[_Stage], Tensor]:
        """Each step, and the points after the last."""
        manifold, stages = self.manifold, []
        state = self.solver.init(self._start(count, generator))
        for step in steps:
            x = state.point
            blocks = x.split(block_sizes(count, x.device))
            shifts, scales = zip(*parallel_map(step.increment, blocks, x.device), strict=True)
            increment = Increment(torch.cat(shifts), scales[0])
            means = manifold.embed(manifold.flow(x, increment.shift)[0])
            offsets = (means - means.mean(0)).T.float()
            arrivals = torch.cat([offsets, offsets.square().sum(0, True)])
            stages.append(_Stage(x, increment, means.mean(0), arrivals))
            noise = _even_noise(means, manifold.noise_dim, generator)
            state = self.solver.step(state, increment, noise)
        return stages, state.point

    def _radii(self, ends: Tensor, y: Tensor, nearby: float) -> Tensor:
        """[n, 1]: the distance from each point within which `nearby` of the pilot's paths end."""
        rank = min(max(_FEWEST_NEIGHBOURS, round(2 * nearby)), len(ends))
        tree = KDTree(self.manifold.embed(ends).numpy())
        gaps = torch.from_numpy(tree.query(self.manifold.embed(y).numpy(), [1, rank], eps=0.2)[0])
        # Scaling assumes an even density, which does not hold around an outlier.
        return gaps[:, :1].maximum(gaps[:, 1:] * (nearby / rank) ** (1 / self.manifold.dim))


def _count(points: int, paths: int) -> int:
    return min(round(paths * min(_SHARE * points, _MOST_PER_PATH)), _MOST)


def _even_noise(embedded: Tensor, width: int, generator: Generator) -> Tensor:
    """Standard normal for each path, and quasi-random among neighbours, so that they spread evenly.

    This is Array-RQMC (L'Ecuyer, Lécot and Tuffin, 2008).
    """
    tree = KDTree(embedded.numpy(), 8, compact_nodes=False, balanced_tree=False)
    seed = int(torch.randint(2**31, (), generator=generator))
    levels = SobolEngine(width, True, seed).draw(len(embedded)).clamp(1e-7, 1 - 1e-7)
    noise = torch.special.ndtri(levels).to(embedded)
    return torch.empty_like(noise).index_copy_(0, torch.from_numpy(tree.indices), noise)
