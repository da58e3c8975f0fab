"""The SDE along a leg of a track."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from rnsde_lightning.nets.route import LATENT_SIZE, NOISE_INPUTS, RouteNetwork
from rnsde_lightning.replay import on_host
from rnsde_lightning.routes import Legs
from rnsde_lightning.routes.detours import Detours
from rnsde_lightning.routes.domain import Domain
from rnsde_lightning.sde.base import SDE, Coefficients, scaled
from rnsde_lightning.solvers import Increment, Stage, State
from rnsde_lightning.tensors import normal

# A velocity keeps 97% of its length up to the top speed over this.
_HEADROOM = 1.2
# The share of a leg's steps over which the temperature passes from near a fix to far from it.
_NEAR_SHARE = 0.25


class SamplingOptions(NamedTuple):
    """How the paths of n legs are drawn."""

    #: [n, 1]: 0 for legs that go by their motion alone.
    uses_position: Tensor
    #: [n, 2]: a factor on all that is random, near the known fixes and far from them.
    temperature: Tensor
    is_training: bool = False
    #: Take fewer steps, and let paths leave the domain.
    is_coarse: bool = False


class LegContext(NamedTuple):
    """What stays fixed along n legs with s paths each. The shapes broadcast to [n, s, ·]."""

    end: Tensor
    is_gap: Tensor
    uses_position: Tensor
    #: The known fixes and each path's latent vector, as hidden units.
    embedding: Tensor
    #: The mean velocities around the leg, [n, ·, point_dim].
    velocities: Tensor
    #: The part of each path's latent vector that is a tangent vector.
    latent: Tensor
    #: The square of the speed that the drift stays below, in paces per interval, if there is one.
    top_square: Tensor | None


class StepContext(NamedTuple):
    """What changes from one step to the next, each [n, 1 or s, ·]."""

    #: 1 / (T − t) in a gap that ends at T, and 0 in a forecast.
    inverse_time_left: Tensor
    #: The share of the rest of a gap that is left after the step. In a forecast, 1.
    bridge_factor: Tensor
    #: The step's length and place in the leg, and fresh noise, as the network sees them.
    inputs: Tensor
    #: What the way round an obstacle adds to the bridge's pull, in paces per interval.
    detour: Tensor
    temperature: Tensor


class ConditionalBridge(SDE):
    """W and B given the known fixes, a latent vector for each path, and its last velocity.

    In a gap that ends at y at time T, W = log_x(y) / (T − t) plus what the network adds. That part
    and B Bᵀ shrink with the time that is left, as in a Brownian bridge, so every path arrives at y.
    Time is counted in the tracks' typical interval between fixes.

    In a domain the SDE is reflected at the edge, and the bridge is one around the shortest way
    within the domain.

    Args:
        pace: The typical distance between fixes.
        horizon: The length of a training forecast, which a user's networks see as t = 1.
        drift_network: A user's vector field, in paces per interval, that is added to W.
        diffusion_network: A user's factor on B.
        domain: Where paths can go. None for anywhere.
        top_speed: In paces per interval. The drift of a forecast levels off there.
    """

    def __init__(
        self,
        network: RouteNetwork,
        pace: float,
        horizon: float,
        drift_network: nn.Module | None = None,
        diffusion_network: nn.Module | None = None,
        domain: Domain | None = None,
        top_speed: float | None = None,
    ) -> None:
        super().__init__()
        self.network, self.pace, self.horizon = network, pace, horizon
        self.drift_network, self.diffusion_network = drift_network, diffusion_network
        self.domain, self.top_speed = domain, top_speed

    @cached_property
    def detours(self) -> Detours:
        assert self.domain is not None
        return Detours(self.domain)

    def coefficients(
        self, t: Tensor, x: Tensor, context: tuple[LegContext, StepContext, Tensor] | None = None
    ) -> Coefficients:
        """t is [n, 1, 1] and x [n s, point_dim]. `context` ends with the last velocity in paces."""
        assert context is not None
        (leg, step, last), manifold = context, self.network.manifold
        points = x.view_as(leg.latent)
        way = manifold.logmap(points, leg.end)
        pull = torch.addcmul(step.detour, way, step.inverse_time_left / self.pace)
        clock = (t.log1p() - 1).expand(-1, points.shape[1], 1)
        leg = leg._replace(latent=leg.latent * step.temperature)
        added, noise = self.network(points, last, pull, leg, [clock, step.inputs])
        noise = (noise * (self.pace * step.temperature * step.bridge_factor.sqrt())).flatten(0, 1)
        if self.drift_network or self.diffusion_network:
            share = (t / self.horizon).expand_as(clock).flatten(0, 1)
        if self.drift_network:
            added = added + self.drift_network(x, share).view_as(added)
        if self.diffusion_network:
            noise = scaled(self.diffusion_network(share, x), noise)
        drift = torch.addcmul(pull, step.bridge_factor, added)
        if leg.top_square is not None:
            excess = (drift.square().sum(-1, keepdim=True) / leg.top_square).clamp_max(1e4) ** 4
            drift = drift * (1 + excess) ** -0.125
        return Coefficients(self.pace * drift.flatten(0, 1), noise)

    def _top_square(self, legs: Legs, velocities: Tensor) -> Tensor | None:
        """A track may go on as fast as it has gone, and the end of a gap may call for any speed."""
        if self.top_speed is None:
            return None
        own = (velocities[:, :-1] + velocities[:, -1:]).detach().norm(dim=-1).amax(1, keepdim=True)
        squares = (_HEADROOM * own).clamp_min(self.top_speed).square()
        return squares.masked_fill(legs.is_gap, torch.inf)[..., None]

    def steps(
        self,
        legs: Legs,
        nodes: Tensor,
        options: SamplingOptions,
        samples: int,
        generator: Generator | None,
    ) -> list[Stage]:
        """The solver's steps between the times `nodes` [n, k], for paths in the order [n, samples].

        Without a generator, the latent vectors and the noise inputs are zero.
        """
        manifold, times, lengths = self.network.manifold, nodes[:, :-1], nodes.diff()
        draw: Callable[..., Tensor] = partial(normal, like=nodes, generator=generator)
        draw = draw if generator else nodes.new_zeros
        dropping = generator if options.is_training else None
        summary, velocities = self.network.encoder(legs, options.uses_position, dropping)
        latent = draw((legs.count, samples, LATENT_SIZE + manifold.noise_dim))
        initial = velocities[:, :1] + velocities[:, -1:]
        if self.network.encoder.covariates.speed_unit and legs.reported is not None:
            # The encoder's difference is zero where the report is missing or hidden.
            reported = velocities[:, -3:-2]
            initial = initial.where((reported == 0).all(-1, True), reported + velocities[:, -1:])
        near, far = options.temperature[..., None].split(1, 1)
        leg = LegContext(
            legs.end[:, None],
            legs.is_gap[..., None].float(),
            options.uses_position[..., None],
            summary[:, None]
            + self.network.from_latent(latent[..., :LATENT_SIZE] * (near + far) / 2),
            velocities,
            manifold.tangent(legs.start[:, None], latent[..., LATENT_SIZE:]),
            self._top_square(legs, velocities),
        )
        left = torch.arange(lengths.shape[1], 0, -1, device=nodes.device).expand_as(lengths)
        bridge_factor = 1 - legs.is_gap / left
        inputs = torch.stack([lengths.log1p() - 1, bridge_factor, left == lengths.shape[1]], -1)
        inputs = inputs[:, :, None].expand(-1, -1, samples, -1)
        inputs = torch.cat([inputs, draw((*lengths.shape, samples, NOISE_INPUTS))], -1)
        columns = times, legs.is_gap / (lengths * left), bridge_factor, self.pace * lengths
        t, inverse_time_left, bridge_factor, distances = (c.T[..., None, None] for c in columns)
        detours = nodes.new_zeros(lengths.shape[1], legs.count, 1, manifold.point_dim)
        if self.domain:
            ways = partial(self.detours.offsets, steps=lengths.shape[1])
            offsets = on_host(ways, legs.start, legs.end).transpose(0, 1)[:, :, None]
            detours = (offsets[1:] - offsets[:-1] * bridge_factor) / distances
        taken = lengths.shape[1] - left
        away = torch.where(legs.is_gap, taken.minimum(left - 1), taken) / lengths.shape[1]
        temperatures = near.lerp(far, (away / _NEAR_SHARE).clamp_max(1).T[..., None, None])
        durations = lengths.T.repeat_interleave(samples, 1).unsqueeze(-1)
        parts = inverse_time_left, bridge_factor, inputs.transpose(0, 1), detours, temperatures

        def step(index: int, state: State) -> Increment:
            if index == 0:
                last = initial.expand_as(leg.latent)
            else:
                last = state.arrival.view_as(leg.latent) / distances[index - 1]
            now = StepContext(*(part[index] for part in parts))
            drift, diffusion = self.coefficients(t[index], state.point, (leg, now, last))
            return Increment(drift * durations[index], scaled(diffusion, durations[index].sqrt()))

        return [partial(step, index) for index in range(lengths.shape[1])]
