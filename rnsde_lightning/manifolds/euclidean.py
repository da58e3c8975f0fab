"""Euclidean space."""

from typing import Any

import torch
from torch import Tensor

from rnsde_lightning.errors import require_count
from rnsde_lightning.manifolds.hadamard import Hadamard
from rnsde_lightning.registry import register
from rnsde_lightning.tensors import beside, squared_distances


@register
class Euclidean(Hadamard):
    """Vectors of `dim` real numbers, in any units. Densities are per product of those units.

    Args:
        dim: How many numbers.
        placement: What a model measured from its data. See `Hadamard`.

    Example:
        >>> import rnsde_lightning as rl
        >>> float(rl.Euclidean(2).dist([0.0, 0.0], [3.0, 4.0]))
        5.0
    """

    name = "Euclidean"
    coordinate_unit = "vector"

    def __init__(self, dim: int = 2, placement: dict[str, Tensor] | None = None) -> None:
        require_count(dim=dim)
        super().__init__(dim, torch.zeros(dim), placement)

    @property
    def settings(self) -> dict[str, Any]:
        return self._settings(dim=self.dim)

    def projx(self, x: Tensor) -> Tensor:
        return x

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return torch.broadcast_tensors(x, u)[1]

    _components = _vector = proju  # type: ignore[assignment]

    def _log(self, x: Tensor, y: Tensor) -> Tensor:
        return y - x

    def flow(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        return x + v, self.proju(x, v)

    def transport(self, x: Tensor, v: Tensor, vectors: Tensor) -> Tensor:
        return vectors

    def chart_velocity(self, x: Tensor, v: Tensor, velocity: Tensor) -> Tensor:
        return velocity

    def log_exp_volume(self, x: Tensor, v: Tensor) -> Tensor:
        return torch.zeros_like(v[..., 0])

    def cost(self, x: Tensor, y: Tensor) -> Tensor:
        # Measured from one of the points, so that a far origin costs no digits.
        origin, unit = y.detach()[..., :1, :], beside(self.unit, x).to(x)
        return squared_distances((x - origin) / unit, (y - origin) / unit) / 2

    def _is_off(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x[..., 0], dtype=torch.bool)
