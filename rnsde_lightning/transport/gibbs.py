"""The Gibbs kernel of a cost, and its products with vectors."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from rnsde_lightning.transport.groups import Groups, group_count

#: A vector of the iteration, [batch, n]: an array of the module `Gibbs.arrays`.
Vector = Any

#: Exponents are clamped here, because underflow and denormals take a slow path.
LOWEST_EXPONENT = -55.0
# Below this many entries BLAS stays on one thread, and so does not fight torch for the cores.
_SMALL = 400_000
# Entries that stay in a core's own cache, and in the shared one.
_OWN_CACHE, _SHARED_CACHE = 2**17, 2**22
_PROBES = 16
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


def large_empty(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """NumPy asks Linux for huge pages, which are first written seven times as fast as torch's."""
    if like.device.type != "cpu" or math.prod(shape) * like.itemsize < 2**25:
        return like.new_empty(shape)
    return torch.from_numpy(np.empty(shape, like.new_empty(0).numpy().dtype))


class Gibbs(ABC):
    """K [batch, n, m]. On a CPU its vectors are NumPy's, whose calls cost a fifth of torch's."""

    #: The largest log scaling of a column that it takes: long before clamped entries matter.
    reach = 16.0
    #: The potential of the rows that goes with the absorbed g, once a product has been taken.
    f: Tensor

    def __init__(self, device: torch.device) -> None:
        self.arrays: Any = np if device.type == _NUMPY_DEVICE else torch

    def vector(self, tensor: Tensor) -> Vector:
        return tensor.numpy() if self.arrays is np else tensor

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
    def sweep(self, a: Vector, v: Vector, groups: Groups | None = None) -> tuple[Vector, Vector]:
        """K v, and Kᵀ (a / K v). With groups, the second has a row for each group's part."""

    @abstractmethod
    def groups(self) -> Groups | None:
        """Of alike rows, if this is one problem and large enough to gain from them."""


class DenseGibbs(Gibbs):
    """The kernel of a cost [batch, n, m] that fits in memory."""

    def __init__(self, cost: Tensor) -> None:
        super().__init__(cost.device)
        self.cost = cost
        self._kernel = large_empty(cost.shape, cost)
        self._whole = self.vector(self._kernel)
        self._is_whole = self.arrays is torch or cost[0].numel() < _SMALL

    def absorb(self, g: Tensor, epsilon: float) -> None:
        if self._is_whole:
            self.f = exponentiate(self.cost, g, epsilon, self._kernel)[1]
            return
        rows = math.ceil(2 * _OWN_CACHE * torch.get_num_threads() / g.numel())
        blocks = zip(self.cost.split(rows, 1), self._kernel.split(rows, 1), strict=True)
        self.f = torch.cat([exponentiate(cost, g, epsilon, out)[1] for cost, out in blocks], 1)

    def row_sums(self, v: Vector) -> Vector:
        if self._is_whole:
            return (self._whole @ v[..., None])[..., 0]
        return np.stack([_times(*pair) for pair in zip(self._kernel, v, strict=True)])

    def sweep(self, a: Vector, v: Vector, groups: Groups | None = None) -> tuple[Vector, Vector]:
        if groups is not None:
            rows = self.row_sums(v)
            return rows, self.vector(groups.sums(self._kernel[0], torch.as_tensor(a / rows)[0]))
        if self._is_whole:
            rows = self.row_sums(v)
            return rows, ((a / rows)[:, None] @ self._whole)[:, 0]
        # The second product finds each block still in the cache.
        rows, columns = np.empty_like(a), np.zeros_like(v)
        size = 64 * math.ceil(_SHARED_CACHE / (64 * v.shape[1]))
        for index, kernel in enumerate(self._kernel):
            for start in range(0, len(kernel), size):
                span = index, slice(start, start + size)
                block = kernel[span[1]]
                rows[span] = _times(block, v[index])
                columns[index] += _transposed_times(block, a[span] / rows[span])
        return rows, columns

    def groups(self) -> Groups | None:
        batch, n, m = self.cost.shape
        # On a GPU a sweep costs less than the grouping on the host.
        if batch > 1 or self.arrays is torch or not (count := group_count(n, m)):
            return None
        # Rows that differ by a constant are alike.
        probes = self.cost[0, :, :: max(1, m // _PROBES)]
        return Groups.of(probes - probes.mean(1, keepdim=True), count)


def _times(matrix: Tensor, v: np.ndarray) -> np.ndarray:
    # MKL gives a matrix-vector product one thread, but shares out a batch of them.
    parts, vector = min(len(matrix), 16), torch.from_numpy(v)
    even = len(matrix) // parts * parts
    sums = torch.bmm(vector.expand(parts, 1, -1), matrix[:even].view(parts, -1, len(v)).mT).view(-1)
    return (sums if even == len(matrix) else torch.cat([sums, matrix[even:] @ vector])).numpy()


def _transposed_times(matrix: Tensor, u: np.ndarray) -> np.ndarray:
    # A bag is a weighted sum of rows, and torch shares bags out among its threads.
    parts, weights = torch.get_num_threads(), torch.from_numpy(u)
    starts = torch.from_numpy(np.arange(parts) * len(u) // parts)
    sums = embedding_bag(
        torch.arange(len(u)), matrix, starts, mode="sum", per_sample_weights=weights
    )
    return sums.numpy().sum(0)
