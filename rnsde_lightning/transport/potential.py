"""Kantorovich potentials as functions on the whole manifold."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.tensors import Array, as_tensor
from rnsde_lightning.transport.algebra import as_batch
from rnsde_lightning.transport.gibbs import exponentiate
from rnsde_lightning.transport.tiles import TiledGibbs

# A cost is held whole, with its graph, up to this many entries on a CPU and on a GPU.
_MOST_ENTRIES, _GPU_MOST_ENTRIES = 2**22, 2**27


def fits_whole(x: Tensor, y: Tensor) -> bool:
    """Whether the cost between clouds of one batch shape is small enough to hold."""
    limit = _MOST_ENTRIES if x.device.type == "cpu" else _GPU_MOST_ENTRIES
    return x.shape[:-1].numel() * y.shape[-2] <= limit


def each_problem(x: Tensor, y: Tensor, *vectors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Clouds [..., n, point_dim] and vectors [..., k] of one batch shape, one problem at a time."""
    clouds = (cloud.reshape(-1, *cloud.shape[-2:]) for cloud in (x, y))
    return zip(*clouds, *(vector.reshape(-1, vector.shape[-1]) for vector in vectors), strict=True)


def soft_minimum(cost: Tensor, g: Tensor, weights: Tensor, epsilon: float) -> Tensor:
    """−ε log Σ_j weights_j exp((g_j − cost_ij)/ε), the −H of (1), (2): [..., n, m] to [..., n].

    Only the cost carries a gradient, and that gradient is the plan's rows (41).
    """
    # Weights go into the exponent, so that a point of no weight cannot set a row's scale.
    weighted = (g + epsilon * weights.log()).detach()
    kernel, f = exponentiate(cost.detach(), weighted, epsilon)
    total = kernel.sum(-1)
    value = f - epsilon * total.log()
    if cost.requires_grad:
        linear = (kernel * cost).sum(-1) / total
        return value + (linear - linear.detach())
    return value


@dataclass(frozen=True)
class Potential:
    """x ↦ −ε log Σ_j b_j exp((g_j − c(x, y_j))/ε), given the other side's points y and potential g.

    This is the potential f of the usual convention. The paper's A is −f.
    """

    manifold: Manifold
    support: Tensor
    dual: Tensor
    weights: Tensor
    epsilon: float

    def __call__(self, x: Array) -> Tensor:
        """[..., n, point_dim] to [..., n], differentiable, in bounded memory."""
        x = as_tensor(x)
        y, g, b = (part.to(x) for part in (self.support, self.dual.detach(), self.weights.detach()))
        batch = torch.broadcast_shapes(x.shape[:-2], g.shape[:-1])
        x, y = x.expand(*batch, -1, -1), y.expand(*batch, -1, -1)
        if fits_whole(x, y):
            return soft_minimum(self.manifold.cost(x, y), g, b, self.epsilon)
        problems = each_problem(x, y, g.expand(*batch, -1), b.expand(*batch, -1))
        return torch.stack([self._in_tiles(*problem) for problem in problems]).view(x.shape[:-1])

    def _in_tiles(self, x: Tensor, y: Tensor, g: Tensor, b: Tensor) -> Tensor:
        g, b = g + self.epsilon * (b * len(b)).log(), torch.full_like(b, 1 / len(b))
        gibbs = TiledGibbs(self.manifold, x, y, b, 10 * torch.finfo(x.dtype).eps)
        gibbs.absorb(g[None], self.epsilon)
        rows = as_batch(gibbs.row_sums(gibbs.algebra.vector(b[None])), gibbs.f)
        return gibbs.differentiable(x, y, (gibbs.f - self.epsilon * rows.log())[0], g)
