"""The Gibbs kernel of a cost, and its products with vectors."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from rnsde_lightning.transport.algebra import BATCHED, Vector, algebra_for, as_batch
from rnsde_lightning.transport.groups import Groups, group_count

#: Exponents are clamped here, because underflow and denormals take a slow path.
LOWEST_EXPONENT = -55.0
# Below this many entries BLAS stays on one thread, and so does not fight torch for the cores.
_SMALL = 400_000
# Entries that stay in a core's own cache, and in the shared one.
_OWN_CACHE, _SHARED_CACHE = 2**18, 2**22
_PROBES = 16
# With fewer entries, the sweeps that groups save on a GPU cost less than the grouping.
_GPU_FEWEST_GROUPED = 2**24


def exponentiate(
    cost: Tensor, g: Tensor, epsilon: float, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """K = exp((f + g − cost)/ε), and the f [batch, n] that makes each row's largest entry 1."""
    rate = 1 / (epsilon * math.log(2))
    exponent = torch.sub((g * rate).unsqueeze(-2), cost, alpha=rate, out=out)
    peak = exponent.amax(-1, keepdim=True)
    kernel = exponent.sub_(peak).clamp_min_(LOWEST_EXPONENT / math.log(2)).exp2_()
    return kernel, peak.squeeze(-1) / -rate


def large_empty(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """NumPy asks Linux for huge pages, which are first written seven times as fast as torch's."""
    if like.device.type != "cpu" or math.prod(shape) * like.itemsize < 2**25:
        return like.new_empty(shape)
    return torch.from_numpy(np.empty(shape, like.new_empty(0).numpy().dtype))


class Gibbs(ABC):
    """K [batch, n, m]. Its products take and give the vectors of its `algebra`."""

    #: The largest log scaling of a column that it takes: long before clamped entries matter.
    reach = 16.0
    #: The potential of the rows that goes with the absorbed g, once a product has been taken.
    f: Tensor

    def __init__(self, batch: int) -> None:
        self.algebra = algebra_for(batch)

    def is_exact_for(self, log_v: Tensor) -> bool:
        """Whether products with these scalings can be trusted to the tolerance."""
        return True

    @abstractmethod
    def absorb(self, g: Tensor, epsilon: float) -> None:
        """Rebuilds the kernel around the potential g [batch, m]."""

    @abstractmethod
    def row_sums(self, v: Vector) -> Vector:
        """K v."""

    @abstractmethod
    def sweep(self, a: Vector, v: Vector) -> tuple[Vector, Vector]:
        """K v, and Kᵀ (a / K v)."""

    @abstractmethod
    def sweep_by(self, groups: Groups, a: Vector, v: Vector) -> tuple[Vector, Tensor]:
        """The same, with the second in parts [groups, m]: what each group of rows adds to it."""

    @abstractmethod
    def groups(self) -> Groups | None:
        """Of alike rows, if this is one problem and large enough to gain from them."""


class DenseGibbs(Gibbs):
    """The kernel of a cost [batch, n, m] that fits in memory."""

    def __init__(self, cost: Tensor) -> None:
        super().__init__(len(cost))
        self.cost = cost
        self._kernel = large_empty(cost.shape, cost)
        self._is_whole = cost.is_cuda or self.algebra is BATCHED or cost.numel() < _SMALL
        # A GPU keeps the kernel, and is sent each vector.
        self._products = BATCHED if cost.is_cuda else self.algebra
        self._whole = self._products.vector(self._kernel)
        if not self._is_whole:
            # The second product of a sweep finds each block still in the cache.
            blocks = math.ceil(cost.numel() / _SHARED_CACHE)
            self._blocks = [
                _Block(rows) for rows in self._kernel[0].tensor_split(min(blocks, cost.shape[1]))
            ]

    def absorb(self, g: Tensor, epsilon: float) -> None:
        if self._is_whole:
            self.f = exponentiate(self.cost, g, epsilon, self._kernel)[1]
            return
        rows = math.ceil(_OWN_CACHE * torch.get_num_threads() / g.numel())
        blocks = zip(self.cost.split(rows, 1), self._kernel.split(rows, 1), strict=True)
        self.f = torch.cat([exponentiate(cost, g, epsilon, out)[1] for cost, out in blocks], 1)

    def row_sums(self, v: Vector) -> Vector:
        if self._is_whole:
            return self._taken(self._products.times(self._whole, self._given(v)))
        return np.concatenate([block.times(v) for block in self._blocks])

    def sweep(self, a: Vector, v: Vector) -> tuple[Vector, Vector]:
        if self._is_whole:
            a, rows = self._given(a), self._products.times(self._whole, self._given(v))
            columns = self._products.transposed_times(self._whole, a / rows)
            return self._taken(rows), self._taken(columns)
        rows, columns, start = np.empty_like(a), np.zeros_like(v), 0
        for block in self._blocks:
            span = slice(start, start := start + len(block.matrix))
            rows[span] = block.times(v)
            columns += block.transposed_times(a[span] / rows[span])
        return rows, columns

    def sweep_by(self, groups: Groups, a: Vector, v: Vector) -> tuple[Vector, Tensor]:
        rows = self.row_sums(v)
        return rows, groups.sums(self._kernel[0], as_batch(a / rows, self.cost)[0])

    def groups(self) -> Groups | None:
        _, n, m = self.cost.shape
        is_cheap = self.cost.is_cuda and n * m < _GPU_FEWEST_GROUPED
        if self.algebra is BATCHED or is_cheap or not (count := group_count(n, m)):
            return None
        # Rows that differ by a constant are alike.
        probes = self.cost[0, :, :: max(1, m // _PROBES)]
        return Groups.of(probes - probes.mean(1, keepdim=True), count)

    def _given(self, v: Vector) -> Vector:
        return v if self._products is self.algebra else as_batch(v, self.cost)

    def _taken(self, v: Vector) -> Vector:
        return v if self._products is self.algebra else self.algebra.vector(v)


class _Block:
    """Products with some rows of a kernel, on all of torch's threads. MKL would give them one."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix, parts = matrix, min(len(matrix), torch.get_num_threads())
        size = len(matrix) // parts
        # The last part takes the rows that are left over, and the others overlap by as many.
        shape = parts, matrix.shape[1], size + len(matrix) % parts
        self._stack = matrix.as_strided(shape, (size * matrix.shape[1], 1, matrix.shape[1]))
        self._rows, self._starts = torch.arange(len(matrix)), torch.arange(parts) * size
        part = np.minimum(np.arange(len(matrix)) // size, parts - 1)
        self._places = np.arange(len(matrix)) + part * (shape[2] - size)

    def times(self, v: np.ndarray) -> np.ndarray:
        vectors = torch.from_numpy(v).expand(len(self._stack), 1, -1)
        return torch.bmm(vectors, self._stack).numpy().take(self._places)

    def transposed_times(self, u: np.ndarray) -> np.ndarray:
        # A bag is a weighted sum of rows.
        weights = torch.from_numpy(u)
        sums = embedding_bag(
            self._rows, self.matrix, self._starts, mode="sum", per_sample_weights=weights
        )
        return sums.numpy().sum(0)
