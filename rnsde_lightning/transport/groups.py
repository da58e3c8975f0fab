"""Groups of alike rows: the coarse level of a large problem."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn.functional import embedding_bag

from rnsde_lightning.tensors import seeded

_FEWEST_ROWS, _FEWEST_ENTRIES = 1024, 2**22
# Of a matrix with a row for each group.
_MOST_ENTRIES = 2**26


def group_count(n: int, m: int) -> int:
    """For a problem [n, m], or 0 if it is too small. Its square costs as much as a few sweeps."""
    if n < _FEWEST_ROWS or n * m < _FEWEST_ENTRIES:
        return 0
    return min(math.isqrt(32 * n), m, _MOST_ENTRIES // m)


@dataclass(frozen=True)
class Groups:
    """Runs of `order` that begin at `starts`. `labels` [n] holds each row's group."""

    order: Tensor
    starts: Tensor
    labels: Tensor

    @classmethod
    def of(cls, points: Tensor, count: int) -> Self:
        """About `count` leaves of a k-d tree. It splits at midpoints, so in the data's gaps."""
        size = math.ceil(1.6 * len(points) / count)
        tree = cKDTree(points.cpu().numpy(), size, balanced_tree=False)
        starts, nodes = [], [tree.tree]
        while nodes:
            node = nodes.pop()
            if node.lesser is None:
                starts.append(node.start_idx)
            else:
                nodes += [node.greater, node.lesser]
        order, bounds = torch.tensor(tree.indices), torch.tensor([*starts, len(points)])
        labels = torch.empty_like(order).index_put_(
            (order,), torch.repeat_interleave(bounds.diff())
        )
        return cls(*(part.to(points.device) for part in (order, bounds[:-1], labels)))

    @classmethod
    def in_cubes(cls, points: Tensor, side: float) -> Self:
        """The points [n, k] in each cube of a grid."""
        # A random linear hash in 64 bits gives each cube its own key.
        multipliers = torch.randint(2**62, points.shape[1:], generator=seeded(0)).to(points.device)
        keys, order = ((points.double() / side).floor().long() * multipliers).sum(-1).sort()
        _, ranks, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
        labels = torch.empty_like(order).index_put_((order,), ranks)
        return cls(order, counts.cumsum(0) - counts, labels)

    def __len__(self) -> int:
        return len(self.starts)

    def members(self) -> tuple[Tensor, ...]:
        return self.order.tensor_split(self.starts[1:].cpu())

    def totals(self, values: Tensor) -> Tensor:
        """[n] to [groups]."""
        return values.new_zeros(len(self)).index_add_(0, self.labels, values)

    def sums(self, rows: Tensor, weights: Tensor) -> Tensor:
        """[n, k] and [n] to [groups, k]."""
        weights = weights[self.order]
        return embedding_bag(self.order, rows, self.starts, mode="sum", per_sample_weights=weights)

    def means(self, rows: Tensor, weights: Tensor) -> Tensor:
        """A group of no weight gets its plain mean."""
        weights = weights + 1e-20
        return self.sums(rows, weights / self.totals(weights)[self.labels])

    def representatives(self, points: Tensor, weights: Tensor) -> Tensor:
        """The index of the member nearest to each group's centre of mass."""
        offsets = (points - self.means(points, weights)[self.labels]).square().sum(-1)
        by_offset = offsets.argsort()
        return by_offset[self.labels[by_offset].argsort(stable=True)][self.starts]
