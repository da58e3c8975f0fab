"""The Gibbs kernel of a cost, and its products with vectors."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

#: A vector of the iteration, [batch, n]: an array of the module `Gibbs.arrays`.
Vector = Any

#: Exponents are clamped here, because underflow and denormals take a slow path.
LOWEST_EXPONENT = -55.0
# Below this many entries BLAS stays on one thread, and so does not fight torch for the cores.
_SMALL = 400_000
_BLOCK = 2**20
_NUMPY_DEVICE = "cpu"


def exponentiate(
    cost: Tensor, g: Tensor, epsilon: float, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """K = exp((f + g − cost)/ε), and the f [batch, n] that makes each row's largest entry 1."""
    rate = 1 / (epsilon * math.log(2))
    exponent = torch.sub((g * rate).unsqueeze(-2), cost, alpha=rate, out=out)
    peak = exponent.amax(-1, keepdim=True)
    kernel = exponent.sub_(peak).clamp_min_(LOWEST_EXPONENT / math.log(2)).exp2_()
    return kernel, peak.squeeze(-1) / -rate


class Gibbs:
    """The kernel of a cost [batch, n, m] that fits in memory.

    On a CPU the vectors are NumPy arrays, whose operations cost a fifth of torch's at these sizes.
    """

    def __init__(self, cost: Tensor) -> None:
        self.cost = cost
        self.arrays: Any = np if cost.device.type == _NUMPY_DEVICE else torch
        self._kernel = torch.empty_like(cost, memory_format=torch.contiguous_format)

    def spread(self) -> float:
        """The range of the cost, from a few rows: enough to choose a first ε."""
        low, high = self.cost[:, :: max(1, self.cost.shape[1] // 32)].aminmax()
        return float(high - low)

    def vector(self, tensor: Tensor) -> Vector:
        return tensor.numpy() if self.arrays is np else tensor

    def absorb(self, g: Tensor, epsilon: float) -> Tensor:
        """Rebuilds the kernel around the potential g [batch, m]. Returns its f."""
        return exponentiate(self.cost, g, epsilon, self._kernel)[1]

    def row_sums(self, v: Vector) -> Vector:
        """K v."""
        return self._row_sums(self._kernel, v)

    def sweep(self, a: Vector, v: Vector) -> tuple[Vector, Vector]:
        """K v, and Kᵀ (a / K v)."""
        rows = self._row_sums(self._kernel, v)
        return rows, self._column_sums(self._kernel, a / rows)

    def _row_sums(self, kernel: Tensor, v: Vector) -> Vector:
        if self.arrays is torch or kernel[0].numel() < _SMALL:
            return (self.vector(kernel) @ v[..., None])[..., 0]
        # MKL gives a matrix-vector product one thread, but shares out a batch of them.
        parts = math.gcd(kernel.shape[1], 64)
        products = [
            torch.bmm(
                torch.from_numpy(vector).expand(parts, 1, -1), one.view(parts, -1, len(vector)).mT
            )
            for one, vector in zip(kernel, v, strict=True)
        ]
        return torch.stack(products).flatten(1).numpy()

    def _column_sums(self, kernel: Tensor, u: Vector) -> Vector:
        if self.arrays is torch or kernel[0].numel() < _SMALL:
            return (u[:, None] @ self.vector(kernel))[:, 0]
        # A bag is a weighted sum of rows, and torch shares bags out among its threads.
        batch, rows, columns = kernel.shape
        parts = torch.get_num_threads()
        starts = torch.arange(batch * parts) * rows // parts
        bags = partial(embedding_bag, mode="sum", per_sample_weights=torch.from_numpy(u).flatten())
        sums = bags(torch.arange(batch * rows), kernel.flatten(0, 1), starts)
        return sums.view(batch, parts, columns).sum(1).numpy()


class StreamedGibbs(Gibbs):
    """The kernel between two clouds, rebuilt a block of rows at a time and never held whole."""

    def __init__(self, cost: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> None:
        self._cost, self._x, self._y = cost, x, y
        self._rows = max(1, _BLOCK // (y.shape[0] * y.shape[1]))
        super().__init__(cost(x[:, :: max(1, x.shape[1] // 32)], y))

    def absorb(self, g: Tensor, epsilon: float) -> Tensor:
        self._g, self._epsilon = g, epsilon
        return torch.cat([f for _, _, f in self._blocks()], 1)

    def row_sums(self, v: Vector) -> Vector:
        return self.arrays.hstack([self._row_sums(block, v) for _, block, _ in self._blocks()])

    def sweep(self, a: Vector, v: Vector) -> tuple[Vector, Vector]:
        rows, columns = self.arrays.empty_like(a), self.arrays.zeros_like(v)
        for span, block, _ in self._blocks():
            rows[:, span] = self._row_sums(block, v)
            columns += self._column_sums(block, a[:, span] / rows[:, span])
        return rows, columns

    def _blocks(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        for start in range(0, self._x.shape[1], self._rows):
            span = slice(start, start + self._rows)
            cost = self._cost(self._x[:, span], self._y)
            yield span, *exponentiate(cost, self._g, self._epsilon, cost)
