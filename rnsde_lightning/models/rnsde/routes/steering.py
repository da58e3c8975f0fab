"""The drift and the diffusion along a leg."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import silu, softplus

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models.rnsde.routes.settings import RouteSettings
from rnsde_lightning.nets.ensemble import EnsembleLinear
from rnsde_lightning.nets.route import KNOWN_VELOCITIES, LegEncoder, Place, log_length, squashed
from rnsde_lightning.precision import autocast
from rnsde_lightning.routes import Legs
from rnsde_lightning.solvers import Increment, Stage, State
from rnsde_lightning.tensors import normal

_LATENT, _CLOCKS, _GUSTS = 8, 4, 2


class Mood(NamedTuple):
    """How n legs are to be walked."""

    #: [n, 1]: 0 for legs that go by their motion alone.
    sees_place: Tensor
    #: [n, 1]: a factor on all that is random.
    temperature: Tensor
    is_training: bool


class _Voyage(NamedTuple):
    """What stays fixed along n legs with s paths each. The shapes broadcast to [n, s, ·]."""

    end: Tensor
    is_gap: Tensor
    sees_place: Tensor
    temperature: Tensor
    #: The legs' summaries and the paths' random vectors, as hidden units.
    character: Tensor
    #: [n, KNOWN_VELOCITIES, point_dim].
    known: Tensor
    #: Each path's random tangent vector.
    whim: Tensor


class _Moment(NamedTuple):
    """One step. Lengths are those that a velocity of one pace an interval covers."""

    is_first: bool
    length: Tensor
    previous_length: Tensor
    #: 1 over the length that remains of a gap, and 0 in a forecast.
    urgency: Tensor
    #: The share of a gap that remains after the step, of what remained before it. Otherwise 1.
    freedom: Tensor
    #: The time, and fresh noise, as the network sees them.
    signals: Tensor


class Steering(nn.Module):
    """W and β as functions of the place, the last step, the known fixes and a path's random vector.

    In a gap that ends at y at time T, W = log_x(y) / (T − t) plus what the network adds. That part
    and β² shrink with the time that remains, as in a Brownian bridge, so every path arrives at y.
    The network mixes the known velocities, which needs no sense of direction, and adds a vector of
    its own where it sees the place.
    """

    def __init__(self, manifold: Manifold, layout: dict[str, Any], options: RouteSettings) -> None:
        super().__init__()
        self.manifold, self.pace, self.is_mixed = manifold, layout["pace"], options.mixed_precision
        members, width = layout["members"], options.width
        self.place = Place(manifold, layout, options.features)
        self.encoder = LegEncoder(manifold, layout, self.place, width, options.dropout)
        self.from_latent = EnsembleLinear(members, _LATENT, width, scale=0.5)
        inputs = self.place.size + 3 * manifold.point_dim + 3 + _CLOCKS + _GUSTS
        self.from_state = EnsembleLinear(members, inputs, width, scale=0.7)
        self.hidden = EnsembleLinear(members, width, width)
        self._outputs = [KNOWN_VELOCITIES, manifold.noise_dim, 1, 1, 1, 1]
        self.output = EnsembleLinear(members, width, sum(self._outputs), scale=0.05)

    def forward(
        self, legs: Legs, nodes: Tensor, mood: Mood, samples: int, generator: Generator
    ) -> list[Stage]:
        """The steps between the times `nodes` [n, k], for paths in the order [n, samples]."""
        summary, known = self.encoder(
            legs, mood.sees_place, generator if mood.is_training else None
        )
        latent = normal((legs.count, samples, _LATENT + self.manifold.noise_dim), nodes, generator)
        latent = latent * mood.temperature[..., None]
        voyage = _Voyage(
            legs.end[:, None],
            legs.is_gap[..., None].float(),
            mood.sees_place[..., None],
            mood.temperature[..., None],
            summary[:, None] + self.from_latent(latent[..., :_LATENT]),
            known,
            self.manifold.tangent(legs.start[:, None], latent[..., _LATENT:]),
        )
        moments = self._moments(legs, nodes, samples, generator)
        return [partial(self._increment, voyage, moment) for moment in moments]

    def _moments(
        self, legs: Legs, nodes: Tensor, samples: int, generator: Generator
    ) -> list[_Moment]:
        times, steps = nodes[:, :-1], nodes.diff()
        left = torch.arange(steps.shape[1], 0, -1, device=nodes.device).expand_as(steps)
        freedom = 1 - legs.is_gap / left
        clocks = [times.log1p() - 1, steps.log1p() - 1, freedom, left == steps.shape[1]]
        signals = torch.stack(clocks, -1)[:, :, None].expand(-1, -1, samples, -1)
        signals = torch.cat(
            [signals, normal((*steps.shape, samples, _GUSTS), nodes, generator)], -1
        )
        lengths = self.pace * steps
        parts = lengths, lengths.roll(1, 1), legs.is_gap / (lengths * left), freedom
        columns = zip(*(part.T[..., None, None] for part in parts), signals.unbind(1), strict=True)
        return [_Moment(index == 0, *column) for index, column in enumerate(columns)]

    def _increment(self, voyage: _Voyage, moment: _Moment, state: State) -> Increment:
        x = state.point.view_as(voyage.whim)
        pull = self.manifold.logmap(x, voyage.end) * moment.urgency
        if moment.is_first:
            last = (voyage.known[:, :1] + voyage.known[:, -1:]).expand_as(x)
        else:
            last = state.arrival.view_as(x) / moment.previous_length
        turn = last - pull
        # Gradients through fine features of the place are mostly noise.
        directed = [self.place(x.detach()), squashed(last), squashed(pull), voyage.whim]
        speeds = log_length(torch.stack([last, pull, turn], -2).detach())
        inputs = torch.cat(
            [torch.cat(directed, -1) * voyage.sees_place, speeds, moment.signals], -1
        )
        with autocast(x.device, self.is_mixed):
            hidden = self.from_state(inputs)
            hidden = hidden + voyage.character.to(hidden)
            outputs = self.output(silu(hidden + self.hidden(silu(hidden))))
        mix, own, inertia, fancy, gain, noise = outputs.float().split(self._outputs, -1)
        # The velocity feeds back only through `inertia`, below 1, so paths cannot run away.
        inertia = torch.sigmoid(2 * (inertia - voyage.is_gap) + 1)
        gain = 2 * torch.sigmoid(2 * gain)
        free = (fancy + 0.1) * voyage.whim + self.manifold.tangent(x, own * voyage.sees_place)
        added = self.manifold.proju(x, mix @ voyage.known + inertia * turn + gain * free)
        shift = moment.length * (pull + moment.freedom * added)
        beta = self.pace * voyage.temperature * gain * softplus(2 * noise - 1.5)
        scale = beta * (moment.length / self.pace * moment.freedom).sqrt()
        return Increment(shift.flatten(0, 1), scale.flatten(0, 1))
