"""A guess at how an SDE's paths look backwards in time."""

import torch
from torch import Tensor

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.solvers.base import Increment

# The affine field is used if it explains this many times the variance that chance would.
_SIGNIFICANCE = 5.0
# In more dimensions it has too many weights to fit well.
_MOST_DIMENSIONS = 3


class Proposal:
    """A Gaussian step, fitted by least squares to the steps `back` that paths took to reach x.

    The true backward drift is −W + β² ∇ log p. For an SDE that reverses Brownian motion the two
    terms cancel. So the mean is a multiple of the forward shift `guide`, plus, where that is not
    enough, a field that is affine in the embedded point and stands in for the score.
    """

    def __init__(self, manifold: Manifold, x: Tensor, guide: Tensor, back: Tensor) -> None:
        self.manifold = manifold
        self.matrix: Tensor | None = None
        count = len(x) * manifold.dim
        pair = torch.stack([back, guide])
        weights, residual = _regress(manifold.inner(x, pair[:, None], pair).sum(-1).double())
        if manifold.dim <= _MOST_DIMENSIONS:
            many, smaller = _regress(self._affine_gram(x, guide, back))
            if residual - smaller > _SIGNIFICANCE * len(many) / count * residual:
                weights, residual = many, smaller
                self.matrix = many[1:].view(manifold.noise_dim, -1).T.to(x)
        self.multiple, self.scale = weights[0].to(x), (residual / count).sqrt().to(x)

    def __call__(self, x: Tensor, guide: Tensor) -> Increment:
        shift = self.multiple * guide
        if self.matrix is not None:
            shift = shift + self.manifold.tangent(x, self._features(x) @ self.matrix)
        return Increment(shift, self.scale)

    def _affine_gram(self, x: Tensor, guide: Tensor, back: Tensor) -> Tensor:
        """Summed inner products among `back`, `guide` and a basis of the affine fields."""
        manifold, embedded = self.manifold, self.manifold.embed(x)
        self.centre, self.spread = embedded.mean(0), embedded.std(0).norm() + 1e-12
        # Inner products with these images of the axes write tangent vectors as plain ones.
        axes = manifold.tangent(x[:, None], torch.eye(manifold.noise_dim).to(x))
        vectors = torch.cat([back[:, None], guide[:, None], axes], 1)
        plain = manifold.inner(x[:, None, None], axes[:, :, None], vectors[:, None])
        affine = plain[..., 2:, None] * self._features(x)[:, None, None]
        columns = torch.cat([plain[..., :2], affine.flatten(-2)], -1).flatten(0, 1).double()
        return columns.T @ columns

    def _features(self, x: Tensor) -> Tensor:
        standard = (self.manifold.embed(x) - self.centre) / self.spread
        return torch.cat([standard, torch.ones_like(standard[:, :1])], -1)


def _regress(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Coefficients and residual sum of squares of the first column on the rest."""
    inputs, products = gram[1:, 1:], gram[1:, 0]
    ridge = torch.diag(1e-3 * inputs.diagonal() + 1e-30)
    coefficients = torch.linalg.solve_ex(inputs + ridge, products).result
    return coefficients, gram[0, 0] - coefficients @ (2 * products - inputs @ coefficients)
