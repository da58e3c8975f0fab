"""The Riemannian neural SDE as a model of routes."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Generator, Tensor, nn

from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models.rnsde.base import REPLACED, SDEModel
from rnsde_lightning.models.rnsde.calibration import ROUTE_CHECKS, calibrate_routes
from rnsde_lightning.models.rnsde.ensemble import MOST_MEMBERS, RouteEnsemble
from rnsde_lightning.models.route import RouteModel
from rnsde_lightning.nets import ExternalDiffusion, ExternalDrift
from rnsde_lightning.nets.route import RouteNetwork
from rnsde_lightning.objectives import Objective, RouteScore, SinkhornSettings
from rnsde_lightning.registry import register
from rnsde_lightning.routes import Examples, Legs, Tracks, TrackScales
from rnsde_lightning.routes.domain import Domain
from rnsde_lightning.routes.history import is_moored
from rnsde_lightning.routes.land import domain_of
from rnsde_lightning.routes.legs import Fixes
from rnsde_lightning.routes.scales import REACH
from rnsde_lightning.routes.timeline import locate, node_times
from rnsde_lightning.routes.walk import LegWalk
from rnsde_lightning.sde import Coefficients, ConditionalBridge
from rnsde_lightning.sde.bridge import SamplingOptions
from rnsde_lightning.settings import Depth, Dropout, NonNegative, Width, require_defaults, validated
from rnsde_lightning.solvers import Simulation, SolverChoice, State
from rnsde_lightning.tensors import as_tensor, uniform

# The share of forecasts that train without their position. It is twice that for gaps, and it grows
# as the root of the number of members.
_MOTION_ONLY_SHARE = 0.08
# Enough for steps of three intervals, which is about their mean.
_BRIDGE_MODES = 6
# Coarse paths take this many times fewer steps.
_COARSER = 3


@register
@validated("model")
class RouteRNSDE(SDEModel, RouteModel):
    """dX = W dt + B dB (29) from a known fix, as a `ConditionalBridge` given the rest of the track.

    Between the solver's steps a path is a Brownian bridge, so its law does not depend on which
    times are asked. Each path also has a latent vector and follows one member of an ensemble.
    `drift` and `diffusion` are averaged over the members, with that vector at zero.

    Args:
        manifold: A sphere or a flat torus.
        solver: A `Solver`, or `geodesic_walk`, `chart_euler` or `frame_bundle`.
        sinkhorn: The transport problem inside the Kantorovich term.
        drift: A module from t [n, 1] and x [n, point_dim] to vectors [n, point_dim] that are added
            to the velocity, in units of the typical speed. t is 1 at the end of a training window.
        diffusion: Likewise for a factor on the noise, as [n, 1] or [n, point_dim, k].
        objective: What the SDE is trained by. It replaces the next two arguments.
        score: The proper `energy` score, or the paper's `mge` (61).
        kantorovich_weight: The weight of the Kantorovich term beside the score.
        steps: Solver steps across a gap, or out to the end of a window.
        members: The size of the ensemble. By default 1 to 4, the more the smaller the data.
        width: Of each network.
        features: Its Fourier features of the position.
        dropout: The share of the position's features that training drops.
        mixed_precision: Run the hidden layers in bfloat16, on hardware that has it.
    """

    name = "route_rnsde"

    def __init__(
        self,
        manifold: Manifold,
        solver: SolverChoice = "geodesic_walk",
        sinkhorn: SinkhornSettings | None = None,
        *,
        drift: nn.Module | None = None,
        diffusion: nn.Module | None = None,
        objective: Objective | None = None,
        score: Literal["energy", "mge"] = "energy",
        kantorovich_weight: NonNegative = 0.01,
        steps: Annotated[int, Field(ge=2, le=4096)] = 12,
        members: Depth | None = None,
        width: Width = 96,
        features: Width = 64,
        dropout: Dropout = 0.15,
        mixed_precision: bool = True,
    ) -> None:
        if objective is not None:
            require_defaults(
                RouteRNSDE, REPLACED, score=score, kantorovich_weight=kantorovich_weight
            )
        preset, networks = (
            RouteScore(score, kantorovich_weight),
            {"drift": drift, "diffusion": diffusion},
        )
        super().__init__(manifold, solver, sinkhorn, objective, preset, networks)
        self.steps, self._members = steps, members
        self._sizes = width, features, dropout, mixed_precision

    @property
    def default_steps(self) -> int:
        return 6 * self.steps_per_validation

    @property
    def calibration_checks(self) -> float:
        return ROUTE_CHECKS * self.follows_validation

    @property
    def ensemble(self) -> RouteEnsemble:
        """What the model chose from its data. Its lists are those of the layout."""
        return RouteEnsemble(**self.layout["ensemble"])

    @property
    def time_span(self) -> tuple[float, float]:
        return 0.0, self.scales.horizon * self.scales.interval

    def prepare(self, train: Tracks, val: Tracks, generator: Generator) -> None:
        layout = self.measure(train)
        if not self.is_fitted:
            moving = self.manifold.embed(train.points[~train.is_moored]).double()
            ensemble = RouteEnsemble.measure(moving, train.pace, self._members)
            domain = domain_of(train, REACH * layout["horizon"] * train.pace)
            chosen = {"ensemble": asdict(ensemble), "domain": domain and asdict(domain)}
            self.build(
                layout | chosen | {"bridge_modes": _BRIDGE_MODES, "top_speed": train.top_speed}
            )
        self.objective.prepare(self, train, val, generator)

    def build(self, layout: dict[str, Any]) -> None:
        self.layout, scales = layout, TrackScales.from_layout(layout)
        network = RouteNetwork(self.manifold, scales, self.ensemble.members, *self._sizes)
        drift, diffusion = (
            kind(self.manifold, self._networks[name]) if name in self._networks else None
            for name, kind in (("drift", ExternalDrift), ("diffusion", ExternalDiffusion))
        )
        domain = Domain(**layout["domain"]) if layout.get("domain") else None
        self.sde = ConditionalBridge(
            network, scales.pace, scales.horizon, drift, diffusion, domain, layout.get("top_speed")
        )
        self.to(self.device)

    def training_paths(
        self, batch: Examples, samples: int, generator: Generator, is_coarse: bool = False
    ) -> tuple[Legs, Tensor, Tensor]:
        """The legs, their paths [n, asked, samples, point_dim] with a graph, and the truth."""
        members = self.ensemble.members
        if batch.legs.count < members:
            raise InputError(f"Use a data.batch_size of at least {members}, one for each member.")
        rows = slice(batch.legs.count // members * members)
        legs, smoother = batch.legs.rows(rows), self.smoother
        legs = self.in_units(
            smoother.draw_legs(self.manifold, legs, generator) if smoother else legs
        )
        share = _MOTION_ONLY_SHARE * min(members, MOST_MEMBERS) ** 0.5 * (1 + legs.is_gap)
        uses_position = uniform((legs.count, 1), legs.start, generator) > share
        options = SamplingOptions(
            uses_position.float(), legs.asked.new_ones(legs.count, 2), True, is_coarse
        )
        paths = self._walk(legs, options, samples, generator)
        paths = smoother.observe(self.manifold, paths, generator) if smoother else paths
        return legs, paths, batch.truth[rows].to(legs.start)

    def calibrate(self, val: Tracks) -> None:
        if self.follows_validation:
            calibrate_routes(self, val)

    def _copies(self, legs: Legs) -> tuple[Legs, SamplingOptions]:
        """Two copies of each leg for each member, which may differ in using their position."""
        ensemble, job = self.ensemble, legs.is_gap.long()
        halves = job.new_tensor(ensemble.position_halves)[job]
        halves = halves * ensemble.in_support(self.manifold.embed(legs.start))
        uses_position = torch.cat([halves > 0, halves > 1]).repeat(ensemble.members, 1).float()
        rows = torch.arange(legs.count, device=self.device).repeat(2 * ensemble.members)
        # Earlier releases have only one temperature for forecasts and one for gaps.
        kind = (job + 2 * is_moored(self.manifold, legs, self.sde.pace))[rows]
        kind = torch.cat([kind, kind + 4], 1) % len(ensemble.temperature)
        temperature = legs.asked.new_tensor(ensemble.temperature)[kind]
        return legs.rows(rows), SamplingOptions(uses_position, temperature)

    def _sample(self, legs: Legs, samples: int, generator: Generator) -> Tensor:
        copies = 2 * self.ensemble.members
        paths = self._walk(*self._copies(legs), -(-samples // copies), generator)
        paths = paths.unflatten(0, (copies, -1)).movedim(0, 2).flatten(2, 3)
        order = uniform((legs.count, 1, paths.shape[2], 1), paths, generator).argsort(2)
        return paths.take_along_dim(order[:, :, :samples], 2)

    def _walk(
        self, legs: Legs, options: SamplingOptions, samples: int, generator: Generator
    ) -> Tensor:
        count, domain = self.steps, self.sde.domain
        if options.is_coarse:
            count, domain = max(2, count // _COARSER), None
        nodes = node_times(legs, count, self.sde.horizon)
        steps = self.sde.steps(legs, nodes, options, samples, generator)
        # The checkpoints of earlier releases follow geodesics between the solver's steps.
        walk = LegWalk(self.solver, domain, self.layout.get("bridge_modes", 0))
        return walk(legs, nodes, steps, samples, generator)

    def _steady_legs(self, x: Tensor, t: Tensor, context: Any) -> tuple[Legs, Tensor]:
        """Forecasts that reach x at t [n, 1] at a steady velocity, and that per interval."""
        scales, is_known = self.scales, context is not None
        velocity = as_tensor(context).to(x) if is_known else torch.zeros_like(x)
        if velocity.shape not in (x.shape, x.shape[1:]):
            raise InputError(f"context must hold a velocity for each point, as {list(x.shape)}.")
        velocity = self.manifold.proju(x, velocity.expand_as(x)) * scales.interval
        times = -torch.arange(scales.context).to(x).expand(len(x), -1) * is_known
        points = self.manifold.expmap(x[:, None], (times - t)[..., None] * velocity[:, None])
        after = Fixes(points[:, :1].expand_as(points), torch.zeros_like(times))
        return Legs(Fixes(points, times), after, t), velocity

    def _coefficients(self, t: Tensor, x: Tensor, context: Any) -> Coefficients:
        t, copies = (t / self.scales.interval).to(x).expand(len(x), 1), 2 * self.ensemble.members
        legs, velocity = self._steady_legs(x, t, context)
        legs, options = self._copies(legs)
        nodes = node_times(legs, self.steps, self.sde.horizon)
        steps, lengths = self.sde.steps(legs, nodes, options, 1, None), nodes[0].diff()
        current, found = locate(nodes[: len(x)], t)[0][:, 0], {}
        for index in current.unique().tolist():
            state = State(x.repeat(copies, 1), velocity.repeat(copies, 1) * lengths[index - 1])
            seconds = lengths[index] * self.scales.interval
            shift, scale = (part.unflatten(0, (copies, -1)).mean(0) for part in steps[index](state))
            found[index] = shift / seconds, scale / seconds.sqrt()
        rows = current.unique(return_inverse=True)[1], torch.arange(len(x), device=x.device)
        return Coefficients(
            *(torch.stack(part)[rows] for part in zip(*found.values(), strict=True))
        )

    def _simulate(
        self, x: Tensor, start: float, stop: float, context: Any, generator: Generator, keep: bool
    ) -> Simulation:
        if start != 0:
            raise InputError("A route starts at a known fix, at time 0. Leave out start.")
        legs = self._steady_legs(x, torch.zeros_like(x[:, :1]), context)[0]
        nodes, stop = node_times(legs, self.steps, self.sde.horizon)[0], stop / self.scales.interval
        asked = torch.cat([nodes[nodes < stop * (1 - 1e-6)], nodes.new_tensor([stop])])
        path = self._sample(legs._replace(asked=asked.expand(len(x), -1)), 1, generator)[:, :, 0]
        return Simulation(
            path[:, -1].contiguous(), path.transpose(0, 1) if keep else None, None, None
        )
