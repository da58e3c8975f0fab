"""From callers' arrays and seeds to tensors and random numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from rnsde_lightning.errors import InputError

#: A tensor, or anything that NumPy reads as numbers.
Array = Any

_COPIES = WeakTensorKeyDictionary()

# glibc hands freed blocks back to the system, to be faulted in again at the next network call,
# unless it has once freed a larger block (mallopt(3)). This nearly halves the time of a big batch.
torch.empty(31 * 2**20, dtype=torch.uint8)


def as_tensor(values: Array) -> Tensor:
    """A floating tensor on the caller's device and in the caller's precision."""
    if not isinstance(values, Tensor):
        try:
            # A copy, because torch shares neither read-only nor reversed arrays.
            values = torch.from_numpy(np.array(values, order="C"))
        except (TypeError, ValueError) as error:
            raise InputError(f"Expected an array of numbers: {error}") from error
    return values if values.is_floating_point() else values.to(torch.get_default_dtype())


def as_tensors(*arrays: Array) -> list[Tensor]:
    """Tensors in one precision, the widest. Arrays follow the tensors to their device."""
    device = next((array.device for array in arrays if isinstance(array, Tensor)), None)
    tensors = [as_tensor(array) for array in arrays]
    dtype = max((tensor.dtype for tensor in tensors), key=lambda dtype: dtype.itemsize)
    return [tensor.to(device, dtype) for tensor in tensors]


@contextmanager
def differentiating(x: Tensor) -> Iterator[Tensor]:
    """Gives x in a form that derivatives can be taken by, in `no_grad` and inference mode too."""
    with torch.inference_mode(False), torch.enable_grad():
        yield x if x.requires_grad else x.clone().requires_grad_()


def tracking_gradients(is_wanted: bool) -> torch.set_grad_enabled:
    """A block that keeps a graph only if that is wanted and the caller allows it."""
    return torch.set_grad_enabled(is_wanted and torch.is_grad_enabled())


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """Euclidean, of all pairs: [..., n, k] and [..., m, k] to [..., n, m]. Smooth at zero."""
    first, second = x.double(), y.double()
    norms = first.square().sum(-1)[..., None] + second.square().sum(-1)[..., None, :]
    return (norms - 2 * first @ second.mT).clamp_min(0).to(x.dtype)


def seeded(*keys: int | None, device: torch.device | str = "cpu") -> Generator:
    """An independent stream for each tuple of keys. A key of None draws on torch's global state."""
    entropy = [int(torch.randint(2**62, ())) if key is None else key % 2**64 for key in keys]
    # SeedSequence pads with zeros, so the length keeps (1,) and (1, 0) apart.
    state = np.random.SeedSequence([len(keys), *entropy]).generate_state(1, np.uint64)
    return Generator(device).manual_seed(int(state[0]))


def split_generator(generator: Generator, count: int) -> list[Generator]:
    """The generator itself, then independent ones, for work that may be done in any order."""
    seed, device = generator.initial_seed(), generator.device
    return [seeded(seed, index, device=device) if index else generator for index in range(count)]


def apply_in_place(function: str, values: Tensor) -> Tensor:
    """`sin` or `asin`. On AMD processors torch's take three to six times as long as NumPy's."""
    if values.device.type != "cpu" or values.requires_grad or torch.get_num_threads() > 2:
        return getattr(values, f"{function}_")()
    getattr(np, function)(values.numpy(), out=values.numpy())
    return values


def constant(values: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Nested tuples of numbers as a shared tensor. Sending them each time would stall a GPU."""
    return _constant(values, dtype or like.dtype, like.device)


@cache
def _constant(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


def beside(table: Tensor, x: Tensor) -> Tensor:
    """A table that never changes, on the device of x. It is sent there only once."""
    if table.device == x.device:
        return table
    copies = _COPIES.setdefault(table, {})
    if x.device not in copies:
        with torch.inference_mode(False):
            copies[x.device] = table.to(x.device)
    return copies[x.device]


def normal(shape: tuple[int, ...], like: Tensor, generator: Generator | None) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=like.dtype, device=like.device)


def uniform(shape: tuple[int, ...], like: Tensor, generator: Generator | None) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=like.dtype, device=like.device)


def subsample(rows: Tensor, count: int, generator: Generator) -> Tensor:
    """At most `count` rows, drawn without replacement."""
    order = torch.randperm(len(rows), generator=generator, device=generator.device)
    return rows[order[:count].to(rows.device)]


def resample(rows: Tensor, count: int, generator: Generator) -> Tensor:
    """`count` rows, drawn with replacement."""
    return rows[torch.randint(len(rows), (count,), generator=generator, device=generator.device)]


def farthest_points(distances_from: Callable[[int], Array]) -> Iterator[tuple[int, float]]:
    """Farthest-point sampling from row 0: each next row, and how far the rest then lie at most.

    Args:
        distances_from: The distances [n] from one row to all of them.
    """
    row, nearest = 0, np.inf
    while True:
        nearest = np.minimum(nearest, np.asarray(distances_from(row)))
        yield row, float(nearest.max())
        row = int(nearest.argmax())
