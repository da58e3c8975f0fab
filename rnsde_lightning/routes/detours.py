"""The shortest way within a domain between the two ends of a gap."""

from functools import lru_cache

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import Delaunay, KDTree
from torch import Tensor

from rnsde_lightning.routes.domain import Domain
from rnsde_lightning.routes.timeline import interpolate

_MOST_WAYPOINTS, _NEIGHBOURS, _REMEMBERED_ENDS = 12_000, 8, 2048
_SIGHT_SAMPLES, _MOST_HOPS = 48, 48
# A way that is this many times the straight line shows a passage that the raster lacks.
_LONGEST_DETOUR = 12.0


class Detours:
    """Shortest paths over a graph of waypoints beside the domain's edge."""

    def __init__(self, domain: Domain) -> None:
        self.domain, self.waypoints = domain, _waypoints(domain.depths)
        self._next_hops = lru_cache(_REMEMBERED_ENDS)(self._search)
        if (count := len(self.waypoints)) <= _NEIGHBOURS:
            return
        self.tree = KDTree(self.waypoints)
        near = self.tree.query(self.waypoints, _NEIGHBOURS + 1)[1]
        # The triangles add the long edges across open water.
        corners = Delaunay(self.waypoints, qhull_options="QJ").simplices
        pairs = [np.c_[near[:, 0], other] for other in near.T[1:]]
        pairs += [corners[:, [side, side - 1]] for side in range(3)]
        first, second = np.unique(np.sort(np.concatenate(pairs)), axis=0).T
        start, end = self.waypoints[first], self.waypoints[second]
        is_open = self._sees(start, end, torch.zeros(len(start), dtype=torch.int8)).numpy()
        lengths = np.tile((end - start).norm(dim=-1).numpy()[is_open], 2)
        edges = np.r_[first[is_open], second[is_open]], np.r_[second[is_open], first[is_open]]
        self.graph = coo_array((lengths.astype(float), edges), shape=(count, count)).tocsr()

    def __reduce__(self) -> tuple[type, tuple[Domain]]:
        """A copy starts with an empty cache."""
        return Detours, (self.domain,)

    def offsets(self, start: Tensor, end: Tensor, steps: int) -> Tensor:
        """[n, steps + 1, 3]: from the straight line between points [n, 3] to the way round.

        The way is cut into equal lengths. The offsets are 0 if nothing is in the way, or if there
        is no way round.
        """
        domain, offsets = self.domain, torch.zeros(len(start), steps + 1, 3)
        first, last = domain.place(torch.stack([start, end]))
        allowed = domain.depth(torch.stack([first, last])).amax(0).clamp_min(0)
        rows = (first != last).any(-1).nonzero()[:, 0]
        rows = rows[~self._sees(first[rows], last[rows], allowed[rows])]
        if len(rows) and len(self.waypoints) > _NEIGHBOURS:
            way = self._way(first[rows], last[rows], allowed[rows])
            covered = domain.between(way[:, :-1], way[:, 1:]).norm(dim=-1).cumsum(1)
            direct = domain.between(first[rows], last[rows]).norm(dim=-1)
            shares = torch.linspace(0, 1, steps + 1).expand(len(rows), -1)
            knots = torch.cat([0 * covered[:, :1], covered / covered[:, -1:]], 1)
            curve = domain.point(interpolate(knots, way, shares))
            chord = curve[:, :1].lerp(curve[:, -1:], shares[..., None])
            is_used = covered[:, -1] < _LONGEST_DETOUR * direct
            is_used &= covered[:, -1] > direct * (1 + 1e-6)
            offsets[rows[is_used]] = (curve - chord / chord.norm(dim=-1, keepdim=True))[is_used]
        return offsets.to(start)

    def _way(self, first: Tensor, last: Tensor, allowed: Tensor) -> Tensor:
        """The corners [n, k, 2] of each way. The last is repeated."""
        sources, targets = (self._nearest(end, allowed) for end in (first, last))
        chains = torch.stack([last] * (_MOST_HOPS + 1), 1)
        longest = 0
        for row, (source, target) in enumerate(zip(sources, targets, strict=True)):
            hops, chain = self._next_hops(target), [source]
            while hops[chain[-1]] >= 0:
                chain.append(hops[chain[-1]])
            if chain[-1] == target:
                chain = chain[:: -(-len(chain) // _MOST_HOPS)]
                chains[row, : len(chain)] = self.waypoints[np.array(chain)]
                longest = max(longest, len(chain))
        # Each corner is the furthest waypoint that the one before it sees.
        chains, order = chains[:, : longest + 1], torch.arange(longest + 1)
        corners, reached = [first], torch.full((len(first),), -1)
        while (rows := (reached < longest).nonzero()[:, 0]).numel():
            seen = self._sees(corners[-1][rows, None], chains[rows], allowed[rows, None])
            reached[rows] = (seen * order).amax(1).maximum(reached[rows] + 1)
            corners.append(chains[torch.arange(len(first)), reached])
        return torch.stack(corners, 1)

    def _nearest(self, places: Tensor, allowed: Tensor) -> list[int]:
        """The nearest waypoint that each place sees, or else the nearest."""
        near = torch.from_numpy(self.tree.query(places, _NEIGHBOURS)[1])
        seen = self._sees(places[:, None], self.waypoints[near], allowed[:, None])
        return near.gather(1, seen.max(1, keepdim=True).indices)[:, 0].tolist()

    def _search(self, target: int) -> np.ndarray:
        return dijkstra(self.graph, indices=target, return_predecessors=True)[1]

    def _sees(self, first: Tensor, second: Tensor, allowed: Tensor) -> Tensor:
        span = self.domain.between(first, second)
        return self.domain.free_share(first, span, allowed, _SIGHT_SAMPLES) == 1


def _waypoints(depths: Tensor) -> Tensor:
    """[n, 2]: the place with most room in each square of cells that touches the edge."""
    for side in (4, 8, 12, 16, 24, 32, 64, 128):
        clearance, index = torch.nn.functional.max_pool2d(
            -depths[None].float(), side, ceil_mode=True, return_indices=True
        )
        index = index[(clearance > 0) & (clearance <= 1.5 * side)]
        if len(index) <= _MOST_WAYPOINTS:
            break
    return torch.stack([index % depths.shape[1], index // depths.shape[1] - 1], -1) + 0.5
