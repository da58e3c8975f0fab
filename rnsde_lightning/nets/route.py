"""What the route SDE sees of a leg. Lengths are in paces, and times in intervals between fixes."""

from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.linalg import vector_norm
from torch.nn.functional import silu

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.nets.ensemble import EnsembleLinear, EnsembleWaves, dropped
from rnsde_lightning.routes import Legs
from rnsde_lightning.routes.history import velocities

_BEFORE, _AFTER = 7, 4
#: The mean velocities before a leg, after it and across it.
KNOWN_VELOCITIES = _BEFORE + _AFTER + 1
_WAKE_WIDTH = 32
# Slower than this counts as still.
_STILL = 0.02


def squashed(v: Tensor) -> Tensor:
    """Nearly v up to a length of 1, and never longer than 2."""
    return v * (1 + v.square().sum(-1, keepdim=True) / 4).rsqrt()


def log_length(v: Tensor) -> Tensor:
    return (v.square().sum(-1) + _STILL**2).log() / 4


class Place(nn.Module):
    """Features of a position, from the size of the whole region down to one pace."""

    centre: Tensor

    def __init__(self, manifold: Manifold, layout: dict[str, Any], count: int) -> None:
        super().__init__()
        self.manifold, self.spread = manifold, layout["spread"]
        self.register_buffer("centre", torch.tensor(layout["centre"]), persistent=False)
        band = 1 / self.spread, 1 / min(self.spread, layout["pace"])
        self.waves = EnsembleWaves(layout["members"], len(self.centre), count, *band)
        self.size = count + len(self.centre)

    def forward(self, x: Tensor) -> Tensor:
        offset = self.manifold.embed(x) - self.centre
        return torch.cat([self.waves(offset), offset / self.spread], -1)


class Context(NamedTuple):
    #: [n, width].
    summary: Tensor
    #: [n, KNOWN_VELOCITIES, point_dim]. The last is the velocity across a gap, or just before a
    #: forecast. The others are their differences from it, starting with the latest before the leg.
    velocities: Tensor


class LegEncoder(nn.Module):
    """Sums up the known fixes: how they move, whatever the heading, and where they have been."""

    def __init__(
        self, manifold: Manifold, layout: dict[str, Any], place: Place, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.manifold, self.pace, self.place, self.dropout = (
            manifold,
            layout["pace"],
            place,
            dropout,
        )
        self.lags = _lags(_BEFORE, 2 * layout["context"]), _lags(_AFTER, layout["context"])
        members, size, inner = layout["members"], manifold.point_dim, 2 * width
        self.from_motion = EnsembleLinear(members, 5 * KNOWN_VELOCITIES + 1, inner)
        self.wake = EnsembleLinear(members, place.size + size + 1, _WAKE_WIDTH)
        whereabouts = place.size + KNOWN_VELOCITIES * size + _BEFORE * _WAKE_WIDTH
        self.from_place = EnsembleLinear(members, whereabouts, inner, scale=0.7)
        self.hidden = EnsembleLinear(members, inner, inner)
        self.output = EnsembleLinear(members, inner, width)

    def forward(self, legs: Legs, sees_place: Tensor, generator: Generator | None) -> Context:
        """Legs where `sees_place` [n, 1] is 0 go by motion alone. A generator turns on dropout."""
        earlier, later = (legs.asked.new_tensor(lags) for lags in self.lags)
        back, before = velocities(self.manifold, legs.before, earlier)
        on, after = velocities(self.manifold, legs.after, later)
        across = self.manifold.logmap(legs.start, legs.end) / legs.duration.clamp_min(1e-6)
        known = torch.cat([-back, on, across[:, None]], 1) / self.pace
        covered = torch.cat([before, after, legs.is_gap], 1)
        nearest = torch.where(legs.is_gap[..., None], known[:, -1:], known[:, :1])
        motion = _motion(legs, known, nearest, covered)
        # A steady course then needs no fine balance between large terms.
        basis = torch.cat([((known - nearest) * (covered[..., None] > 0))[:, :-1], nearest], 1)

        # A velocity says more beside the place where it was had.
        before = before.unsqueeze(-1)
        moves = (back * before * earlier.diff()[:, None]).cumsum(1)
        visited = self.place(self.manifold.projx(legs.start[:, None] + moves))
        wake = self.wake(torch.cat([visited, 3 * squashed(known[:, :_BEFORE]), before], -1))
        wake = silu(wake) * (before > 0)
        place = torch.cat([self.place(legs.start), squashed(known).flatten(1), wake.flatten(1)], -1)

        # Places identify a training track, and motion alone hardly does.
        place = dropped(place, self.dropout, generator)
        hidden = self.from_motion(motion) + sees_place * self.from_place(place)
        return Context(self.output(silu(hidden + self.hidden(silu(hidden)))), basis)


def _motion(legs: Legs, known: Tensor, nearest: Tensor, covered: Tensor) -> Tensor:
    """Speeds, turns and changes of speed, which no rotation alters."""
    speed, nearest_speed = (vector_norm(v, dim=-1) + _STILL for v in (known, nearest))
    alignment = (known * nearest).sum(-1) / (speed * nearest_speed)
    changes = [log_length(known - other) for other in (nearest, known.roll(1, 1))]
    parts = [part * (covered > 0) for part in (log_length(known), alignment, *changes)]
    return torch.cat([*parts, covered, legs.duration.log1p() - legs.is_gap.float()], -1)


def _lags(count: int, longest: float) -> list[float]:
    """From 0, then log-spaced from 1 to `longest`, and at least 1 apart."""
    return [0.0] + [max(1.0 + index, longest ** (index / (count - 1))) for index in range(count)]
