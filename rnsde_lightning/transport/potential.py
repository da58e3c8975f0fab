"""Kantorovich potentials as functions on the whole manifold."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.tensors import Array, as_tensor
from rnsde_lightning.transport.gibbs import exponentiate

_BLOCK = 2**22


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
        blocks = as_tensor(x).split(max(1, _BLOCK // self.dual.numel()), -2)
        if len(blocks) == 1:
            return self._evaluate(blocks[0])
        return torch.cat([checkpoint(self._evaluate, b, use_reentrant=False) for b in blocks], -1)

    def _evaluate(self, x: Tensor) -> Tensor:
        cost = self.manifold.cost(x, self.support.to(x))
        return soft_minimum(cost, self.dual.to(x), self.weights.to(x), self.epsilon)
