"""Matrices of a function of two points that is too costly to differentiate at every pair."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Function = Callable[[Tensor, Tensor], Tensor]

# Few enough for the function's temporaries to stay in a core's cache.
_PAIRS_AT_ONCE = 2**15


def all_pairs(function: Function, x: Tensor, y: Tensor) -> Tensor:
    """Points [..., n, ·] and [..., m, ·] to [..., n, m]. `function` is symmetric, and broadcasts.

    A transport plan puts next to no mass on most pairs. So on a CPU, the gradient of one large
    matrix is taken only at the pairs whose share of it is above rounding.
    """
    if x.is_cpu and x.ndim == y.ndim == 2 and len(x) * len(y) > _PAIRS_AT_ONCE:
        return _AllPairs.apply(function, x, y)
    return function(x.unsqueeze(-2), y.unsqueeze(-3))


class _AllPairs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Function, x: Tensor, y: Tensor) -> Tensor:
        context.function = function
        context.save_for_backward(x, y)
        values = x.new_empty(len(x), len(y), dtype=torch.result_type(x, y))
        is_own, start = torch.equal(x, y), 0
        while start < len(x):
            # A cloud against itself needs only the pairs from the diagonal on.
            first = start if is_own else 0
            stop = start + max(1, _PAIRS_AT_ONCE * torch.get_num_threads() // (len(y) - first))
            block = values[start:stop, first:] = function(x[start:stop, None], y[None, first:])
            if is_own:
                values[first:, start:stop] = block.T
            start = stop
        return values

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        clouds, is_needed = context.saved_tensors, context.needs_input_grad[1:]
        sizes, has_graph = slope.detach().abs(), torch.is_grad_enabled()
        is_negligible = sizes <= torch.finfo(slope.dtype).eps * sizes.amax(1, keepdim=True)
        pairs = (~is_negligible | has_graph).nonzero(as_tuple=True)
        with torch.enable_grad():
            ends = [cloud.index_select(0, rows) for cloud, rows in zip(clouds, pairs, strict=True)]
            values = context.function(*ends)
        sides = [side for side in (0, 1) if is_needed[side]]
        found = torch.autograd.grad(
            values, [ends[side] for side in sides], slope[pairs], create_graph=has_graph
        )
        totals: list[Tensor | None] = [None, None]
        for side, part in zip(sides, found, strict=True):
            totals[side] = torch.zeros_like(clouds[side]).index_add(0, pairs[side], part)
        return None, *totals
