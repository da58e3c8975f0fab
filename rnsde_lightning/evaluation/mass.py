"""The total mass of a model's density."""

import math

import torch
from torch import Generator, Tensor

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.mixtures import KernelMixture, bandwidth_ladder, neighbour_distances
from rnsde_lightning.models import DensityModel
from rnsde_lightning.tensors import seeded, subsample

_CENTRES = 4096
_HELD_OUT = 1024
_STRATA = 8
# The paths for each draw come in these rounds, which stop once the mass is clearly 1.
_PATHS = 1, 3
_UNIFORM_SHARE = 0.05
_POOL_PER_DRAW = 16
# Importance weights with a larger standard deviation show that the proposal missed some peaks.
_HEAVY_TAILS = 2.5
_MOST_TRAINING_POINTS = 12_000
# The limits of `is_normalised`.
_CLOSE, _FARTHEST = 0.03, 0.15


def is_normalised(mass: float, error: float) -> bool:
    """Whether a measured mass and its standard error show that an NLL can be trusted.

    The mass must be within 0.03 of 1 give or take three errors, and within 0.15 of 1 by a margin of
    two errors. So a mass that is too uncertain to tell does not pass.

    Example:
        >>> is_normalised(0.98, 0.02), is_normalised(0.85, 0.04), is_normalised(1.0, 0.2)
        (True, False, False)
    """
    return abs(mass - 1) <= min(_CLOSE + 3 * error, _FARTHEST - 2 * error)


def is_in_doubt(mass: float, error: float) -> bool:
    """Whether a mass that does not pass `is_normalised` might pass with more draws."""
    # Six errors, since heavy-tailed weights often understate theirs.
    return not is_normalised(mass, error) and abs(mass - 1) < _CLOSE + 6 * error


def total_mass(
    model: DensityModel,
    time: float | None = None,
    draws: int = 8192,
    seed: int = 0,
    train: Tensor | None = None,
) -> tuple[float, float]:
    """∫ exp(log_prob) and its standard error, by importance sampling.

    The proposal follows the model's samples. Its own density is exact, and its uniform part finds
    mass that `log_prob` claims and `sample` never visits.

    Args:
        model: A fitted model.
        time: The time of a snapshot. By default the last.
        draws: How many points to evaluate. Above four dimensions it is four times as many.
        seed: Fixes the draws.
        train: The model's training points, [n, point_dim]. The proposal follows these too if
            the samples alone miss the model's peaks.
    """
    manifold = model.manifold
    # Proposals fit worse in more dimensions, so they get more centres and more draws.
    effort = 1 if manifold.dim <= 4 else 4
    samples = model.sample(effort * _CENTRES + _HELD_OUT, seed, time=time)
    propose = _from_kernels if manifold.kernel else _from_pool

    def estimate(points: Tensor) -> tuple[float, float]:
        generator = seeded(seed, 1, device=model.device)
        x, log_proposal = propose(manifold, points, effort * draws, generator)
        total, spent = torch.zeros_like(log_proposal).double(), 0
        for paths in _PATHS:
            log_density = model.log_prob(
                x, time=time, paths=paths, seed=seeded(seed, 2, paths).initial_seed()
            )
            total += paths * (log_density - log_proposal).double().exp()
            spent += paths
            mass, error = float(total.mean()) / spent, float(total.std()) / spent / len(x) ** 0.5
            if model.is_exact or abs(mass - 1) + 2 * error < _CLOSE:
                break
        return mass, error

    if train is None:
        return estimate(samples)
    # In many dimensions, samples alone always miss peaks, and the mass comes out too low.
    if effort == 1:
        mass, error = estimate(samples)
        if error * math.sqrt(draws) < _HEAVY_TAILS:
            return mass, error
    return estimate(torch.cat([samples, subsample(train, _MOST_TRAINING_POINTS, seeded(seed))]))


def _from_kernels(
    manifold: Manifold, samples: Tensor, count: int, generator: Generator
) -> tuple[Tensor, Tensor]:
    centres, held_out = samples[_HELD_OUT:], samples[:_HELD_OUT]
    embedded = manifold.require_kernel().embed(centres)
    by_density = centres[neighbour_distances(embedded, [8], embedded)[0].argsort()]
    proposal = KernelMixture(manifold, by_density, bandwidth_ladder(embedded), _STRATA)
    proposal.fit(held_out)
    proposal.weights *= 1 - _UNIFORM_SHARE
    proposal.weights[-1] += _UNIFORM_SHARE
    x = proposal.sample(count, generator)
    return x, proposal.log_prob(x)


def _from_pool(
    manifold: Manifold, samples: Tensor, count: int, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Draws from a pool of reference points, more often where the samples are dense."""
    pool = manifold.reference(_POOL_PER_DRAW * count, generator, samples.dtype)
    gaps = neighbour_distances(manifold.embed(samples[::3]), [2], manifold.embed(pool))[0]
    chances = (-manifold.dim * gaps.double().log()).softmax(0)
    chances = torch.lerp(chances, torch.full_like(chances, 1 / len(pool)), _UNIFORM_SHARE)
    rows = chances.multinomial(count, replacement=True, generator=generator)
    return pool[rows], (chances[rows] * len(pool)).log() + manifold.log_reference(pool[rows])
