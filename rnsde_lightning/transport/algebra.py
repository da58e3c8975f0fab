"""The arithmetic of the iteration, so that it is written once for two kinds of vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

#: A NumPy array [n] under `SINGLE`, and a tensor [batch, n] under `BATCHED`.
Vector = Any
#: A Python number under `SINGLE`, and a tensor [batch, 1] under `BATCHED`.
Scalar = Any


class Algebra(NamedTuple):
    #: The module with `exp`, `log` and the like.
    arrays: Any
    #: From a tensor [batch, ...].
    vector: Callable[[Tensor], Vector]
    dot: Callable[[Vector, Vector], Scalar]
    #: Of the magnitudes.
    largest: Callable[[Vector], Scalar]
    #: M v and vᵀ M.
    times: Callable[[Any, Vector], Vector]
    transposed_times: Callable[[Any, Vector], Vector]
    #: By a scalar condition, between scalars or vectors.
    choose: Callable[[Scalar, Any, Any], Any]
    #: Of scalars.
    least: Callable[[Scalar, Scalar], Scalar]
    #: Whether a scalar condition holds for any problem. It makes a GPU wait for the host.
    any: Callable[[Scalar], bool]
    #: Iterations between uses of `any`.
    check_interval: int


#: One problem, on any device. At these sizes NumPy's calls cost a fifth of torch's.
SINGLE = Algebra(
    arrays=np,
    vector=lambda tensor: tensor.cpu().numpy()[0],
    dot=lambda u, v: float(u.dot(v)),
    largest=lambda v: abs(float(v[abs(v).argmax()])),
    times=np.dot,
    transposed_times=lambda matrix, v: v.dot(matrix),
    choose=lambda condition, yes, no: yes if condition else no,
    least=min,
    any=bool,
    check_interval=1,
)
BATCHED = Algebra(
    arrays=torch,
    vector=lambda tensor: tensor,
    dot=lambda u, v: (u * v).sum(-1, keepdim=True),
    largest=lambda v: v.abs().amax(-1, keepdim=True),
    times=lambda matrix, v: (v[:, None] @ matrix.mT)[:, 0],
    transposed_times=lambda matrix, v: (v[:, None] @ matrix)[:, 0],
    choose=torch.where,
    least=torch.clamp_max,
    any=lambda condition: bool(condition.any()),
    check_interval=4,
)


def algebra_for(batch: int) -> Algebra:
    return SINGLE if batch == 1 else BATCHED


def as_batch(values: Vector | Scalar, like: Tensor) -> Tensor:
    """Back to [batch, n] on the device of `like`, or for a scalar to [batch, 1]."""
    tensor = torch.as_tensor(values, dtype=like.dtype)
    return tensor.to(like.device, non_blocking=like.is_cuda).view(len(like), -1)
