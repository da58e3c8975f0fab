"""Geodesic distance on any surface, from shortest paths between the nodes of a grid."""

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor
from torch.linalg import vector_norm

from rnsde_lightning.manifolds.surface import Surface
from rnsde_lightning.tensors import beside

_NODES = 1600
# Nodes this close in the domain, in radians, are joined: some 90 to each.
_REACH = 0.85


class GraphDistance:
    """The chord, exact when short, times the ratio of path length to chord at the nearest nodes."""

    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        self.shape = surface.atlas.grid_shape(_NODES)
        domain = surface.domain
        nodes = surface.from_coordinates(surface.atlas.grid(self.shape).flatten(0, 1))
        first, second = (domain.cost(nodes, nodes) < _REACH**2 / 2).triu(1).nonzero().unbind(-1)
        embedded = surface.embed(nodes)
        chords = torch.cdist(embedded, embedded)
        halfway = domain.logmap(nodes[first], nodes[second]) / 2
        middle = surface.embed(domain.expmap(nodes[first], halfway))
        halves = sum(vector_norm(embedded[end] - middle, dim=-1) for end in (first, second))
        # Richardson's extrapolation from one chord and two to the arc.
        arcs = (4 * halves - chords[first, second]) / 3
        graph = coo_array((arcs.numpy(), (first.numpy(), second.numpy())), shape=chords.shape)
        lengths = torch.from_numpy(dijkstra(graph, directed=False))
        self.ratios = (lengths / chords).fill_diagonal_(1).float()

    def between(self, x: Tensor, y: Tensor) -> Tensor:
        """The distance of each x from its y."""
        (rows, row_weights), (columns, column_weights) = self._nodes(x), self._nodes(y)
        ratios = beside(self.ratios, x)[rows.unsqueeze(-1), columns.unsqueeze(-2)]
        ratio = (ratios * row_weights.unsqueeze(-1) * column_weights.unsqueeze(-2)).sum((-1, -2))
        return ratio * vector_norm(self.surface.embed(x) - self.surface.embed(y), dim=-1)

    def all_pairs(self, x: Tensor, y: Tensor) -> Tensor:
        """[..., n, m] distances. Interpolating one side at a time is several times quicker."""
        (rows, row_weights), (columns, column_weights) = self._nodes(x), self._nodes(y)
        from_x = (beside(self.ratios, x)[rows] * row_weights.unsqueeze(-1)).sum(-2)
        picked = from_x.gather(
            -1, columns.mT.flatten(-2).unsqueeze(-2).expand(*rows.shape[:-1], -1)
        )
        ratio = (picked.unflatten(-1, (4, -1)) * column_weights.mT.unsqueeze(-3)).sum(-2)
        embed = self.surface.embed
        return ratio * torch.cdist(embed(x.double()), embed(y.double())).to(x.dtype)

    def _nodes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The four nodes around each point and their bilinear weights, both [..., 4]."""
        atlas, nodes, weights = self.surface.atlas, [], []
        for axis, q in enumerate(self.surface.to_coordinates(x).unbind(-1)):
            (low, high), count = atlas.bounds[axis], self.shape[axis]
            position = (q - low) / (high - low) * count - 0.5
            below = position.detach().nan_to_num().floor()
            pair = torch.stack([below, below + 1], -1).long()
            nodes.append(pair % count if atlas.periodic[axis] else pair.clamp(0, count - 1))
            weights.append(torch.stack([below + 1 - position, position - below], -1))
        corners = nodes[0].unsqueeze(-1) * self.shape[1] + nodes[1].unsqueeze(-2)
        return corners.flatten(-2), (weights[0].unsqueeze(-1) * weights[1].unsqueeze(-2)).flatten(
            -2
        )
