"""The optimal transport map."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.tensors import Array
from rnsde_lightning.transport.divergence import Transport, as_clouds
from rnsde_lightning.transport.potential import Potential


@dataclass(frozen=True)
class TransportMap:
    """Φ(x) = exp_x(−∇f(x)), which is (7) with f = −B the potential on the source's side."""

    potential: Potential

    def __call__(self, x: Array) -> Tensor:
        """Moves any points [n, point_dim], not only those that the map was fitted to."""
        manifold = self.potential.manifold
        x = manifold.as_points(x)
        with torch.inference_mode(False), torch.enable_grad():
            leaf = torch.atleast_2d(x).detach().clone().requires_grad_()
            (gradient,) = torch.autograd.grad(self.potential(leaf).sum(), leaf)
        x = x.detach()
        return manifold.expmap(x, -manifold.egrad2rgrad(x, gradient.view_as(x)))


def transport_map(
    manifold: Manifold,
    source: Array,
    target: Array,
    epsilon: float = 0.01,
    tolerance: float = 1e-3,
    *,
    a: Array | None = None,
    b: Array | None = None,
) -> TransportMap:
    """The entropic map that carries `source` [n, point_dim] to `target` [m, point_dim].

    It tends to the optimal map as ε falls, and blurs it over a distance of about √ε.
    """
    source, target, a, b = (part.detach() for part in as_clouds(manifold, source, target, a, b))
    return TransportMap(Transport(manifold, epsilon, tolerance).solve(source, target, a, b)[0])
