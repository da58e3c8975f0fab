"""The density of a simulated SDE, by importance sampling over backward paths."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from itertools import accumulate, pairwise
from typing import Protocol

import torch
from torch import Generator, Tensor
from torch.nn.functional import logsigmoid
from torch.utils.checkpoint import checkpoint

from rnsde_lightning.cores import block_sizes, parallel_map
from rnsde_lightning.solvers.base import Increment, Solver, State
from rnsde_lightning.solvers.driver import Step
from rnsde_lightning.solvers.forward_paths import MOST_SHARING, ForwardPaths
from rnsde_lightning.solvers.noise import (
    is_constant,
    log_gaussian,
    noise_width,
    require_full_rank,
)
from rnsde_lightning.solvers.proposal import Proposal
from rnsde_lightning.tensors import normal, resample, seeded, split_generator, uniform

_CALIBRATION_PATHS = 1024
# The points and the paths from each that measure the variance of the weights.
_PROBES, _PROBE_PATHS = 48, 16
# Noise may lose rank along a curve, which this share of the paths allows for.
_DEFICIENT_SHARE = 0.005
# Bounds the log odds between two opposite backward steps, and so the weight of the rarer.
_MOST_LOG_ODDS = 3.0


class InitialLaw(Protocol):
    """The law of the paths' starting points."""

    def sample(self, count: int, generator: Generator) -> Tensor:
        """Points [count, point_dim]."""

    def log_prob(self, x: Tensor) -> Tensor:
        """The log density [n] with respect to volume, at points [n, point_dim]."""


class PathDensity:
    """The law of the points that `solver` reaches after `steps`.

    p(y) = E[ prior(x_0) Π step(x_k → x_k+1) / Π proposal(x_k+1 → x_k) ], over paths that the
    proposal walks back from y. The estimate of p is unbiased, so that of −log p errs upwards on
    average. Each step's proposal is fitted to forward paths, without a graph. Many points also
    share `ForwardPaths`, which spare them the earlier steps.

    Args:
        solver: The scheme, with `reverse` and `log_step`.
        steps: The steps of the SDE, in order. Their noise must have full rank.
        generator: The source of all noise, on the device of the points.
        prior: The law of the starting points. None is the uniform law.
        proposals: Those of an earlier `PathDensity` of the same steps, to spare fitting them.
    """

    def __init__(
        self,
        solver: Solver,
        steps: Sequence[Step],
        generator: Generator,
        prior: InitialLaw | None = None,
        proposals: list[Proposal] | None = None,
    ) -> None:
        self.solver, self.steps, self.generator, self.prior = solver, steps, generator, prior
        if prior is None:
            solver.manifold.require_volume()
        self.proposals = proposals or []
        if proposals is None:
            with torch.no_grad():
                self._fit_proposals()

    def log_prob(
        self, y: Tensor, paths: int, steps_of: Callable[[slice], Sequence[Step]] | None = None
    ) -> Tensor:
        """The log density [n] with respect to volume.

        Args:
            y: Points [n, point_dim]. If they require a gradient, the result is differentiable.
            paths: The number of backward paths from each point.
            steps_of: The steps for a run of the rows of y, if each row has a context of its own.
        """
        sizes = block_sizes(len(y), y.device, paths)
        has_graph = y.requires_grad and torch.is_grad_enabled()
        if has_graph:
            # The same values, but the gradient has no part across the manifold.
            y = y.detach() + self.solver.manifold.proju(y.detach(), y - y.detach())
        is_plain = self.steps and not any(proposal.is_local for proposal in self.proposals)
        is_shared = is_plain and not (has_graph or steps_of)
        is_shared = is_shared and ForwardPaths.are_useful(self.solver, y, paths)
        if is_shared and len(y) > MOST_SHARING:
            return self._in_turns(y, paths)
        forward = self._forward_paths(y, paths) if is_shared else None
        if forward:
            # Points whose paths meet the forward ones soonest come last, and leave a block first.
            covered, order = forward.covered.sort(stable=True)
            y = y[order]
        blocks = (slice(*ends) for ends in pairwise([0, *accumulate(sizes)]))
        pieces = list(zip(blocks, split_generator(self.generator, len(sizes)), strict=True))

        def log_sum(piece: tuple[slice, Generator]) -> Tensor:
            (rows, generator), density = piece, copy(self)
            density.steps = steps_of(rows) if steps_of else self.steps
            meetings = Counter(covered[rows].tolist() if forward else [])
            return density._log_weights(y[rows], generator, paths, forward, meetings).logsumexp(1)

        sums = torch.cat(list(parallel_map(log_sum, pieces, y.device, keep_graph=has_graph)))
        return (sums[order.argsort()] if forward else sums) - math.log(paths)

    def _in_turns(self, y: Tensor, paths: int) -> Tensor:
        """Neighbouring rows get different forward paths, whose errors then cancel over a region."""
        result, turns = y.new_empty(len(y)), math.ceil(len(y) / MOST_SHARING)
        for turn in range(turns):
            density = copy(self)
            density.generator = seeded(self.generator.initial_seed(), 1, turn)
            result[turn::turns] = density.log_prob(y[turn::turns], paths)
        return result

    def _forward_paths(self, y: Tensor, paths: int) -> ForwardPaths:
        seed = self.generator.initial_seed()
        generator = seeded(seed, 0, 2)
        probes = resample(y, _PROBES, generator)
        log_weights = self._log_weights(probes, generator, _PROBE_PATHS, None, Counter())
        variance = float(log_weights.var(1).nan_to_num().median().expm1())
        return ForwardPaths(self.solver, self.steps, self._start, y, paths, variance, seed)

    def _start(self, count: int, generator: Generator) -> Tensor:
        if self.prior is None:
            return self.solver.manifold.uniform(count, generator, torch.float32)
        return self.prior.sample(count, generator)

    def _fit_proposals(self) -> None:
        solver, manifold, steps = self.solver, self.solver.manifold, self.steps
        start = self._start(_CALIBRATION_PATHS, self.generator)
        if not steps:
            return
        state, ahead = solver.init(start), steps[0].increment(start)
        for index, step in enumerate(steps):
            require_full_rank(manifold, state.point, ahead.scale, _DEFICIENT_SHARE)
            is_local = not is_constant(ahead.scale)
            noise = normal((len(start), noise_width(manifold, ahead.scale)), start, self.generator)
            # Opposite steps cancel the noise of the fit. Constant noise from the uniform law needs
            # no such care, as the forward drift then tells nearly all.
            is_paired = is_local or self.prior is not None
            if is_paired:
                noise = noise / noise.square().mean().sqrt()
            ends = [
                self._tame_step(state, ahead, each) for each in (noise, -noise)[: 1 + is_paired]
            ]
            state = ends[0]
            y = torch.cat([end.point for end in ends])
            back = -torch.cat([end.arrival for end in ends])
            both = steps[min(index + 1, len(steps) - 1)].increment(y)
            guide = self._guide(index, is_local, y, both)
            chooses = is_local and solver.antithetic
            added = self._drift_of_choice(step, y, guide.scale) if chooses else None
            self.proposals.append(Proposal(manifold, y, guide, back, is_local, is_paired, added))
            ahead = Increment(*(part[: len(start)] if part.ndim else part for part in both))

    def _tame_step(self, state: State, increment: Increment, noise: Tensor) -> State:
        """A step whose `arrival` is at most twice as long as W h + B √h ξ.

        Near the pole of a chart it can be far longer, and one such step would spoil the fit.
        """
        solver, end = self.solver, self.solver.step(state, increment, noise)
        asked = solver.manifold.inner(state.point, solver.velocity(state.point, increment, noise))
        taken = solver.manifold.inner(end.point, end.arrival)
        share = torch.where(taken > 4 * asked, 2 * (asked / taken).sqrt(), 1.0)
        return end._replace(arrival=end.arrival * share[:, None])

    def _guide(self, index: int, is_local: bool, y: Tensor, ahead: Increment) -> Increment:
        """The coefficients at y that shape a proposal.

        The next step's are at hand, and serve unless its noise is that of another process.
        """
        step, *later = self.steps[index : index + 2]
        if is_local and later and later[0].process is not step.process:
            return step.increment(y)
        return ahead

    def _drift_of_choice(self, step: Step, y: Tensor, scale: Tensor) -> Tensor:
        """Samples [n, point_dim] of the drift that `_step_back` adds by its choice."""
        manifold = self.solver.manifold
        noise = normal((len(y), noise_width(manifold, scale)), y, self.generator)
        velocity = self.solver.velocity(y, Increment(torch.zeros_like(y), scale), noise)
        first, second = (
            log_gaussian(manifold, x, step.increment(x).scale, arrival)
            for x, arrival in (manifold.flow(y, velocity), manifold.flow(y, -velocity))
        )
        return (_log_odds(first, second) / 2).tanh()[:, None] * velocity

    def _log_weights(
        self,
        y: Tensor,
        generator: Generator,
        paths: int,
        forward: ForwardPaths | None,
        meetings: Counter[int],
    ) -> Tensor:
        """[n, paths]. `meetings` counts the points by the steps that `forward` covers for them."""
        manifold = self.solver.manifold
        x = y.repeat_interleave(paths, 0)
        log_weight, finished = torch.where(manifold.is_resolved(x), x.new_zeros(()), -math.inf), []
        if self.steps:
            shift, scale = self.steps[-1].increment(y)
            if self.proposals[-1].is_local:
                scale = scale.repeat_interleave(paths, 0)
            ahead = Increment(shift.repeat_interleave(paths, 0), scale)
        has_graph = y.requires_grad and torch.is_grad_enabled()
        step_back = self._step_back_recomputed if has_graph else self._step_back
        for index in reversed(range(len(self.steps))):
            if forward and (count := meetings[index + 1]):
                rest = len(x) - count * paths
                met = forward.log_prob(index, x[rest:].unflatten(0, (count, paths)), generator)
                finished.append(log_weight[rest:] + met.flatten())
                x, log_weight = x[:rest], log_weight[:rest]
                ahead = ahead._replace(shift=ahead.shift[:rest])
                if not rest:
                    break
            x, ahead, log_ratio = step_back(index, x, ahead, generator)
            log_weight = log_weight + log_ratio
            if not manifold.is_compact:
                # Rounding could give any weight to a path that strays so far. None keeps the bound.
                log_weight = log_weight.where(manifold.is_resolved(x), -math.inf)
        if len(x):
            start = self.prior.log_prob(x) if self.prior else -math.log(manifold.volume)
            finished.append(log_weight + start)
        return torch.cat(finished[::-1]).view(len(y), paths)

    def _step_back_recomputed(
        self, index: int, y: Tensor, ahead: Increment, generator: Generator
    ) -> tuple[Tensor, Increment, Tensor]:
        """`_step_back`, run again in the backward pass, so that memory holds one step's graph."""
        state, spare = generator.get_state(), Generator(generator.device)

        def replay(y: Tensor, *ahead: Tensor) -> tuple[Tensor, Increment, Tensor]:
            return self._step_back(index, y, Increment(*ahead), spare.set_state(state))

        result = checkpoint(replay, y, *ahead, use_reentrant=False)
        generator.set_state(spare.get_state())
        return result

    def _step_back(
        self, index: int, y: Tensor, ahead: Increment, generator: Generator
    ) -> tuple[Tensor, Increment, Tensor]:
        """Earlier points, the coefficients there, and the log of step / proposal."""
        solver, fitted = self.solver, self.proposals[index]
        proposal = fitted(y, self._guide(index, fitted.is_local, y, ahead))
        if not (fitted.is_local and solver.antithetic):
            reversal = solver.reverse(y, proposal, index + 1, generator)
            increment = self.steps[index].increment(reversal.point)
            log_ratio = solver.log_step(reversal, increment) - reversal.log_proposal
            return reversal.point, increment, log_ratio

        # Noise that depends on place skews the backward law, and a Gaussian proposal would leave
        # the weights a variance that no number of steps removes. So draw two opposite steps, and
        # keep one with odds that follow the noise at their ends (Barker's rule).
        state, candidates, fits = generator.get_state(), [], []
        for sign in (1, -1):
            mirrored = Increment(proposal.shift, sign * proposal.scale)
            reversal = solver.reverse(y, mirrored, index + 1, generator.set_state(state))
            x = reversal.point
            increment = self.steps[index].increment(x)
            log_ratio = solver.log_step(reversal, increment) - reversal.log_proposal
            candidates.append((x, *increment, log_ratio))
            with torch.no_grad():
                undoing = Increment(solver.manifold.proju(x, -proposal.shift), increment.scale)
                fits.append(solver.log_step(reversal, undoing) - reversal.log_proposal)
        log_odds = _log_odds(*fits)
        is_first = uniform((len(y),), y, generator) < log_odds.sigmoid()
        x, shift, scale, log_ratio = map(partial(_choose, is_first), *candidates)
        log_chance = logsigmoid(torch.where(is_first, log_odds, -log_odds))
        return x, Increment(shift, scale), log_ratio - log_chance - math.log(2)


def _log_odds(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).nan_to_num().clamp(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)


def _choose(is_first: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return torch.where(is_first.view(-1, *[1] * (first.ndim - 1)), first, second)
