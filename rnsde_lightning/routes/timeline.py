"""A solver's own times along each leg, which do not depend on the times that are asked."""

import torch
from torch import Tensor

from rnsde_lightning.routes.legs import Legs

# Forecast steps begin to lengthen after about this many intervals.
_EVEN_FOR = 10.0


def node_times(legs: Legs, steps: int, horizon: float) -> Tensor:
    """[n, steps + 1]: even across a gap, and ever further apart out to a forecast's horizon."""
    shares = torch.linspace(0, 1, steps + 1, device=legs.asked.device)
    ahead = _EVEN_FOR * ((1 + horizon / _EVEN_FOR) ** shares - 1)
    return torch.where(legs.is_gap, legs.duration * shares, ahead)


def locate(nodes: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
    """For times [n, m], the step of `nodes` [n, k] that each is in, and how far through it.

    Times past the last node count as beyond the end of the last step.
    """
    step = (torch.searchsorted(nodes.contiguous(), times.contiguous()) - 1).clamp(
        0, nodes.shape[1] - 2
    )
    low, high = nodes.gather(1, step), nodes.gather(1, step + 1)
    return step, (times - low) / (high - low).clamp_min(1e-12)


def pick(values: Tensor, index: Tensor) -> Tensor:
    """Values [n, k, ...] at the positions `index` [n, m]: [n, m, ...]."""
    offsets = torch.arange(len(values), device=index.device)[:, None] * values.shape[1]
    found = values.flatten(0, 1).index_select(0, (index + offsets).flatten())
    return found.unflatten(0, index.shape)


def interpolate(nodes: Tensor, values: Tensor, times: Tensor) -> Tensor:
    """Linearly, from values [n, k, ...] at `nodes` [n, k] to [n, m, ...] at `times` [n, m]."""
    step, share = locate(nodes, times)
    share = share.view(*share.shape, *[1] * (values.ndim - 2))
    return pick(values, step).lerp(pick(values, step + 1), share)
