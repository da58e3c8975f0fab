"""The Riemannian neural SDE as a model of densities and snapshots."""

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Generator, Tensor, nn
from torch.optim import Optimizer

from rnsde_lightning.errors import InputError, require_count
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models.base import Progress
from rnsde_lightning.models.density import DensityModel
from rnsde_lightning.models.rnsde.base import REPLACED, SDEModel
from rnsde_lightning.models.rnsde.calibration import SCORE_SCALE_CHECKS, choose_score_scale
from rnsde_lightning.models.rnsde.scales import DensityScales, measure
from rnsde_lightning.nets import (
    DiffusionNetwork,
    DriftNetwork,
    ExternalDiffusion,
    ExternalDrift,
    IntervalNetworks,
)
from rnsde_lightning.objectives import (
    BridgeMatching,
    Kantorovich,
    Objective,
    SinkhornSettings,
    WarmStart,
)
from rnsde_lightning.objectives.noising import fully_noised
from rnsde_lightning.objectives.smoothing import Smoothing
from rnsde_lightning.objectives.snapshots import SnapshotTransport
from rnsde_lightning.objectives.transport import Gradient
from rnsde_lightning.populations import Batch, Populations
from rnsde_lightning.presets import preset_optimizer
from rnsde_lightning.registry import register
from rnsde_lightning.sde import (
    Coefficients,
    FewStepSampler,
    NoiseSchedule,
    PopulationDynamics,
    Prior,
    ReverseTimeSDE,
    SchrodingerBridge,
    Uniform,
)
from rnsde_lightning.sde.base import Conditioned
from rnsde_lightning.sde.few_step import QUICK_STEPS
from rnsde_lightning.sde.population import FINEST_SHARE
from rnsde_lightning.sde.value_function import ValueFunction
from rnsde_lightning.sde.wrapped_mixture import FITTED_POINTS, WrappedMixture
from rnsde_lightning.settings import (
    Depth,
    Dropout,
    NonNegative,
    Positive,
    Share,
    Steps,
    Width,
    require_defaults,
    validated,
)
from rnsde_lightning.solvers import (
    FiniteVolumes,
    GridDensity,
    PathDensity,
    Process,
    Simulation,
    SolverChoice,
    Step,
    even_steps,
    has_grid,
    run_steps,
)
from rnsde_lightning.solvers.fokker_planck import DEFAULT_CELLS
from rnsde_lightning.solvers.proposal import Proposal
from rnsde_lightning.tensors import seeded
from rnsde_lightning.transport.coupling import least_drift_noise

_CORRECTION_NETWORK = {"width": 64, "depth": 2, "features": 64, "mixed_precision": False}
# How many e-folds the noise may depart from its reference, for a density and between snapshots.
_DIFFUSION_RANGE, _SNAPSHOT_DIFFUSION_RANGE = 0.7, 2.0
_INTERVALS = 8
_CHAOS_NATS = 2.0
_GRID_STEPS_PER_FOLD = 12


@register
@validated("model")
class RNSDE(SDEModel, DensityModel):
    """dX = W(t, X) dt + B(t, X) dB (29), from a prior to the data and on through its snapshots.

    Args:
        manifold: Where the points lie.
        solver: A `Solver`, or `geodesic_walk`, `chart_euler` or `frame_bundle`.
        sinkhorn: The transport problems inside the Kantorovich loss.
        drift: Our network, `shared` over time or one `per_interval`. Or a module of your own, from
            t [n, 1] in [0, 1] and x [n, point_dim] to vectors [n, point_dim] of size about 1.
        diffusion: A module from the same t and x to a factor on the noise of size about 1, as
            [n, 1] or [n, point_dim, k]. For snapshots, your modules act between the snapshots.
        prior: The law at t = 0. By default it is uniform, or without an end the noised data's.
        objective: What the SDE is trained by. It replaces the next four arguments.
        warm_start: The share of the budget before the Kantorovich loss joins denoising. At 0 there
            is no denoising, and at 1 no transport.
        gradient: `pathwise` (41), or the paper's `generator` form (43).
        restarts: Without a warm start, match single steps and not whole paths.
        kantorovich_weight: The weight of the Kantorovich loss.
        steps: Solver steps from the prior to the data. By default 32 to 128, to suit the data.
        width: Of our drift network. By default 64 for a density on a surface, and otherwise 192.
        depth: Its layers. By default 3, or 4 in more than two dimensions.
        dropout: By default 0, or 0.15 in more than two dimensions.
        features: Its Fourier features. By default 48 or 192, with the width.
        grids: Whether data on a surface gets grids of learned features for its fine detail.
        min_scale: The noise never falls below this length.
        mixed_precision: Run the hidden layers in bfloat16, on hardware that has it.
    """

    name = "rnsde"
    is_exact, takes_context = False, True

    def __init__(
        self,
        manifold: Manifold,
        solver: SolverChoice = "geodesic_walk",
        sinkhorn: SinkhornSettings | None = None,
        *,
        drift: Literal["shared", "per_interval"] | nn.Module = "shared",
        diffusion: nn.Module | None = None,
        prior: Prior | None = None,
        objective: Objective | None = None,
        warm_start: Share = 0.6,
        gradient: Gradient = "pathwise",
        restarts: bool = True,
        kantorovich_weight: Positive = 1.0,
        steps: Steps | None = None,
        width: Width | None = None,
        depth: Depth | None = None,
        dropout: Dropout | None = None,
        features: Width | None = None,
        grids: bool = True,
        min_scale: NonNegative = 0.0,
        mixed_precision: bool = True,
    ) -> None:
        if objective is not None:
            chosen = {"gradient": gradient, "kantorovich_weight": kantorovich_weight}
            require_defaults(RNSDE, REPLACED, warm_start=warm_start, restarts=restarts, **chosen)
        preset: Objective = WarmStart(warm_start, gradient, kantorovich_weight)
        if warm_start == 0:
            preset = Kantorovich(gradient, restarts, kantorovich_weight)
        networks = {"drift": drift, "diffusion": diffusion}
        super().__init__(manifold, solver, sinkhorn, objective, preset, networks)
        usual = Uniform if manifold.is_compact else WrappedMixture
        self.prior = usual(manifold) if prior is None else prior
        self.gradient = getattr(self.objective, "gradient", gradient)
        self.is_per_interval, self.mixed_precision = drift == "per_interval", mixed_precision
        self.min_scale, self._steps, self._grids = min_scale, steps, grids
        self._kept_proposals: dict[tuple, tuple[list[Proposal], Tensor]] = {}
        self._sizes = {"width": width, "depth": depth, "dropout": dropout, "features": features}

    @property
    def scales(self) -> DensityScales:
        """What the model measured from its training points."""
        self.require_fitted()
        return DensityScales(**self.layout)

    @property
    def time_span(self) -> tuple[float, float]:
        return (self.times[0], self.times[-1]) if len(self.times) > 1 else (0.0, 1.0)

    @property
    def follows_validation(self) -> bool:
        return self.objective.follows_validation and len(self.times) == 1

    @property
    def validation_slack(self) -> float:
        # Transport of whole paths does not aim at likelihood, but a leap in the NLL means chaos.
        return super().validation_slack if self.objective.follows_validation else _CHAOS_NATS

    @property
    def default_steps(self) -> int:
        # The others simulate paths at every step, which costs ten times as much as denoising.
        return 4000 if not self.is_fitted or self.follows_validation else 1500

    @property
    def calibration_share(self) -> float:
        return 0.0 if self.encoder else self.objective.finishing_share

    @property
    def calibration_checks(self) -> float:
        return SCORE_SCALE_CHECKS * self.objective.follows_validation

    def default_optimizer(self, parameters: Iterable[Tensor]) -> Optimizer:
        if not self.objective.follows_validation:
            return super().default_optimizer(parameters)
        return preset_optimizer("adamw_slow" if len(self.times) > 1 else "adamw", parameters)

    def move_to(self, manifold: Manifold) -> None:
        super().move_to(manifold)
        if isinstance(self.prior, WrappedMixture):
            self.prior.manifold = manifold

    def prepare(self, train: Populations, val: Populations, generator: Generator) -> None:
        if self.is_fitted and list(train.times) != self.times:
            raise InputError(
                "A model of snapshots trains on only with snapshots at the same times, and a model "
                "of one density only with one density. Train a new model."
            )
        self.smoothing = Smoothing.fit(
            self.manifold, train.points[0], val.points[0], self.min_scale
        )
        if not self.is_fitted:
            has_grids = self._grids
            if "drift" in self._networks and len(train.times) == 1:
                require_defaults(RNSDE, "Your own drift replaces our network", **self._sizes)
                has_grids = False
            scales = measure(self, train, self._steps, self._sizes, has_grids)
            self.build(asdict(replace(scales, noise=self._bridge_noise(train, scales))))
        if isinstance(self.prior, WrappedMixture):
            self.prior.fit(fully_noised(self.manifold, train.points[0], FITTED_POINTS))
        self.objective.prepare(self, train, val, generator)
        if self.dynamics is not None:
            self.dynamics_objective.prepare(self, train, val, generator)

    def build(self, layout: dict[str, Any]) -> None:
        self.layout = layout
        scales, spread = self.scales, self.scales.first["spread"]
        # For snapshots, the user's networks act between them.
        first = self._networks if len(self.times) == 1 else {}
        drift = self._drift(first, scales.first, scales.finest, conditions=1, grids=scales.grids)
        corrections = None
        if scales.has_corrections:
            finest, sizes = math.sqrt(self.sinkhorn.epsilon) * spread, _CORRECTION_NETWORK
            inputs: dict[str, Any] = scales.first | sizes | {"conditions": self._context_size}
            field = DriftNetwork(self.manifold, finest=finest, **inputs)
            corrections = {"diffusion": DiffusionNetwork(_DIFFUSION_RANGE), "drift": field}
        is_fixed = corrections and "diffusion" not in first
        noise = None if is_fixed else self._diffusion(first, _DIFFUSION_RANGE)
        schedule = NoiseSchedule(scales.widest, scales.narrowest)
        #: The SDE from the prior to the first snapshot.
        self.sde = ReverseTimeSDE(self.manifold, drift, noise, schedule, spread, scales.score_scale)
        if scales.value_function is not None:
            self.sde.value_function = ValueFunction(self.manifold, **scales.value_function)
        self.corrections = nn.ModuleDict(corrections) if corrections else None
        #: The SDE through the later snapshots, if there are any.
        self.dynamics: PopulationDynamics | SchrodingerBridge | None = None
        if len(self.times) > 1:
            self.dynamics, self.dynamics_objective = self._dynamics(scales)
        self.to(self.device)

    def loss(self, batch: Batch, progress: Progress, generator: Generator) -> dict[str, Tensor]:
        model = self.on_batch(batch, generator)
        terms = self.objective(model, batch, progress, generator)
        if self.dynamics is None:
            return terms
        later = self.dynamics_objective(model, batch, progress, generator)
        return terms | later | {"loss": terms["loss"] + later["loss"]}

    def calibrate(self, val: Populations) -> None:
        if self.objective.follows_validation:
            self.layout["score_scale"] = self.sde.score_scale = choose_score_scale(self, val)
        self.objective.finish(self)
        self.layout["value_function"] = getattr(self.sde.value_function, "settings", None)

    def quick(self, steps: int = QUICK_STEPS) -> Self:
        """The same SDE and weights under a sampler of few `steps`, with its own `log_prob`."""
        require_count(steps=steps)
        model = copy(self)
        model.layout = asdict(replace(self.scales, steps=steps))
        return model

    @property
    def sampler(self) -> Process:
        """What gives the increments of the steps from the prior."""
        corrected = self.corrections and FewStepSampler(self.sde, self.corrections)
        return self._conditioned(corrected or self.sde)

    def prior_steps(self) -> list[Step]:
        """The solver's steps from the prior to the first snapshot."""
        return even_steps(self.sampler, 0.0, 1.0, self.scales.steps)

    def later_steps(self) -> list[Step]:
        """The solver's steps from the first snapshot to the last."""
        if self.dynamics is None:
            return []
        process = self._conditioned(self.dynamics)
        return [step._replace(process=process) for step in self.dynamics.steps]

    def steps(self, until: float = math.inf) -> list[Step]:
        """The solver's steps from the prior up to a time of the data."""
        return self.prior_steps() + _between(self.later_steps(), -math.inf, until)

    def fokker_planck(self, cells: int = DEFAULT_CELLS) -> GridDensity | None:
        """The density (10) over `time_span`, on about this many `cells`. None without a grid.

        Once the noise is finer than the cells, the density on the grid is held as it is.
        """
        if not has_grid(self.manifold):
            return None
        self._in_context(None, 1)
        grid, schedule = FiniteVolumes(self.manifold, cells), self.sde.schedule
        resolved = schedule.time_of(min(grid.spacing / 2, schedule.widest / 2))
        count = math.ceil(_GRID_STEPS_PER_FOLD * schedule.log_range * resolved)
        like = self.sde.smoothing
        initial = self.prior.log_prob(grid.points.flatten(0, 1).to(like)).detach().exp()
        solution = grid.solve(even_steps(self.sampler, 0.0, resolved, count), initial, like)
        if self.dynamics is not None:
            steps = [part for step in self.later_steps() for part in even_steps(*step, 3)]
            return grid.solve(steps, solution.densities[-1], like)
        if resolved == 1:
            return solution
        densities = torch.cat([solution.densities, solution.densities[-1:]])
        return replace(solution, times=[*solution.times, 1.0], densities=densities)

    @torch.no_grad()
    def paths(self, count: int, seed: int | None = None) -> Tensor | None:
        generator = seeded(seed, device=self.device)
        start, steps = self.prior.sample(count, generator), self._in_context(None, count).steps()
        return run_steps(self.solver, start, steps, generator, keep_path=True).path

    def _sample(self, count: int, moment: float, generator: Generator) -> Tensor:
        start = self.prior.sample(count, generator)
        return run_steps(self.solver, start, self.steps(moment), generator).end

    def _log_prob(self, x: Tensor, moment: float, paths: int, generator: Generator) -> Tensor:
        density = self._path_density(moment, generator)
        if self.context_features is None or len(self.context_features) == 1:
            return density.log_prob(x, paths)
        return density.log_prob(x, paths, lambda rows: self.at_rows(rows).steps(moment))

    def _path_density(self, moment: float, generator: Generator) -> PathDensity:
        """Fitting its proposals is most of a small call, so the last ones are kept."""
        tensors = [*self.parameters(), *self.buffers(), self.context_features]
        sums = torch.stack([t.detach().double().sum() for t in tensors if t is not None]).tolist()
        setting = self.scales.steps, self.sde.score_scale, self.solver, self.device
        key = moment, *sums, *setting, generator.initial_seed(), torch.is_inference_mode_enabled()
        proposals, state = self._kept_proposals.get(key, (None, generator.get_state()))
        prior = None if type(self.prior) is Uniform else self.prior
        steps, generator = self.steps(moment), generator.set_state(state)
        density = PathDensity(self.solver, steps, generator, prior, proposals)
        self._kept_proposals.clear()
        self._kept_proposals[key] = density.proposals, generator.get_state()
        return density

    def _coefficients(self, t: Tensor, x: Tensor, context: Any) -> Coefficients:
        features = self._in_context(context, len(x)).context_features
        return (self.dynamics or self.sde).coefficients(t, x, features)

    def _simulate(
        self, x: Tensor, start: float, stop: float, context: Any, generator: Generator, keep: bool
    ) -> Simulation:
        model = self._in_context(context, len(x))
        steps = _between(model.later_steps() or model.prior_steps(), start, stop)
        return run_steps(self.solver, x, steps, generator, keep)

    def _bridge_noise(self, train: Populations, scales: DensityScales) -> float | None:
        """Bridges go with denoising. They know no context, and no noise that depends on place."""
        is_plain = train.context is None and "diffusion" not in self._networks
        if len(train.times) == 1 or not (is_plain and self.objective.learns_score):
            return None
        usual = scales.all["spread"] / 2 / math.sqrt(train.times[-1] - train.times[0])
        limits = (usual * math.exp(sign * _SNAPSHOT_DIFFUSION_RANGE) for sign in (-1, 1))
        return least_drift_noise(self.manifold, train.points, train.times, *limits)

    def _dynamics(
        self, scales: DensityScales
    ) -> tuple[PopulationDynamics | SchrodingerBridge, Objective]:
        """The SDE through the snapshots, and what trains it."""
        own, spread, has_bridges = self._networks, scales.all["spread"], scales.noise is not None
        drift = self._drift(own, scales.all, FINEST_SHARE * spread / 2)
        factor = None if has_bridges else self._diffusion(own, _SNAPSHOT_DIFFUSION_RANGE)
        sde = PopulationDynamics(drift, factor, self.times, spread, scales.noise)
        return sde, BridgeMatching() if has_bridges else SnapshotTransport(self.gradient)

    @property
    def _context_size(self) -> int:
        return sum(self.encoder.widths) if self.encoder else 0

    def _conditioned(self, process: Process) -> Process:
        features = self.context_features
        return process if features is None else Conditioned(process, features)

    def _drift(
        self, own: dict, extent: dict, finest: float, conditions: int = 0, grids: dict | None = None
    ) -> nn.Module:
        if "drift" in own:
            return ExternalDrift(self.manifold, own["drift"], self.encoder is not None)
        options: dict[str, Any] = extent | self.scales.sizes
        options["conditions"] = conditions + self._context_size
        options |= {"finest": finest, "grids": grids, "mixed_precision": self.mixed_precision}
        make = partial(DriftNetwork, self.manifold, **options)
        return IntervalNetworks(make, _INTERVALS) if self.is_per_interval else make()

    def _diffusion(self, own: dict, limit: float) -> nn.Module:
        if "diffusion" in own:
            return ExternalDiffusion(self.manifold, own["diffusion"])
        return DiffusionNetwork(limit)


def _between(steps: list[Step], start: float, stop: float) -> list[Step]:
    cut = (Step(step.process, max(step.start, start), min(step.stop, stop)) for step in steps)
    return [step for step in cut if step.start < step.stop]
