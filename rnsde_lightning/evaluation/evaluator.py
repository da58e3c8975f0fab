"""The test protocol. Its seeds and sizes are fixed, so no training option can change them."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from rnsde_lightning.errors import NumericalError
from rnsde_lightning.evaluation.bound import mean_bound
from rnsde_lightning.evaluation.bridge import transport_costs
from rnsde_lightning.evaluation.mass import is_in_doubt, is_normalised, total_mass
from rnsde_lightning.evaluation.wasserstein import wasserstein
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models import Bridge, DensityModel
from rnsde_lightning.populations import Populations, Split
from rnsde_lightning.tensors import resample, seeded, subsample

_SEED = 20_221_128
_NLL_POINTS = 4000
# The paths are shared among the points. More paths for a point make an SDE's bound tighter.
_NLL_PATHS, _FEWEST_PATHS, _MOST_PATHS = 2**18, 64, 256
_KL_POINTS = 8192
_MASS_DRAWS = 16_384
# Multiples of those draws. A further round is made only if the mass is still in doubt.
_MASS_ROUNDS = 1, 2, 6
# A conditional model has its mass measured in the contexts of this many test points.
_MASS_CONTEXTS = 3
_W2_POINTS = 1000
_W2_DRAWS = 16
# A model this many nats worse than the reference law has diverged.
_DIVERGED = 200.0


class _Snapshot(NamedTuple):
    time: float | None
    train: Tensor | None
    test: Tensor
    #: The model with the contexts of the scored points, if it is conditional.
    model: DensityModel
    #: The test points whose NLL is reported.
    scored: Tensor


def evaluate(model: DensityModel, split: Split, every_point: bool = False) -> dict[str, float]:
    """Scores a model on the test points, averaged over snapshots, and on held-out snapshots.

    Args:
        model: A fitted model.
        split: Its test part is scored. Where it has no training points, the floor of W2 is
            measured between two halves of the test points.
        every_point: Whether the NLL is that of all the test points, or of up to 4,000.

    Returns:
        The metrics of docs/method.md, under keys such as `test/nll` (nats) and `test/w2` (the
        manifold's unit of length). `test/nll_is_valid` is 0 if the model's mass is not 1.
    """
    train, test, held_out = (
        part.to(model.device) for part in (split.train, split.test, split.held_out)
    )
    seen = dict(zip(train.times, train.points, strict=True))
    most = len(test) if every_point else max(100, _NLL_POINTS // len(test.times))
    snapshots = [
        _Snapshot(
            time if len(model.times) > 1 else None,
            seen.get(time),
            cloud,
            *model.on_subsample(test, index, most, seeded(_SEED)),
        )
        for index, (time, cloud) in enumerate(zip(test.times, test.points, strict=True))
    ]
    scores = {"nll": fmean(_nll(snapshot, len(snapshots)) for snapshot in snapshots)}
    scores["mass"], scores["mass_error"] = mass = _mass(snapshots)
    scores |= _average([_w2(snapshot) for snapshot in snapshots])
    scores["nll_is_bound"] = int(not model.is_exact)
    scores["nll_is_valid"] = int(is_normalised(*mass))
    scores["points"] = sum(len(snapshot.scored) for snapshot in snapshots)
    scores |= _score_against_law(model, train, snapshots[0].scored)
    scores |= _average(
        [_score_held_out(model, held_out, k, train) for k in range(len(held_out.times))]
    )
    if isinstance(model, Bridge) and test.times == (0, 1):
        scores |= _score_bridge(model, test.points[0], test.points[1], seen.get(1))
    return {f"test/{name}": score for name, score in scores.items()}


def validation_nll(model: DensityModel, val: Populations) -> Tensor:
    """A quick, loose NLL in nats for up to 1,000 points of the last snapshot of `val`.

    The points and the noise are the same at every call, so differences between calls are paired.
    """
    model, x = model.on_subsample(val, -1, 1000, seeded(_SEED))
    return -model.log_prob(x, paths=4, seed=_SEED)


def sampler_w2(
    manifold: Manifold, sample: Callable[[int], Tensor], train: Tensor | None, test: Tensor
) -> tuple[float, float]:
    """W2 from samples to test points, and its floor: the same from as many real points.

    Args:
        manifold: Gives the distances, and their unit.
        sample: Draws [count, point_dim] points.
        train: The real points for the floor, [n, point_dim]. If None, other test points.
        test: [m, point_dim].
    """
    size = min(len(test) // 2 if train is None else min(len(test), len(train)), _W2_POINTS)
    w2 = partial(_mean_w2, manifold, test, size)

    def other_test_points(draw: int) -> Tensor:
        return subsample(test, 2 * size, seeded(_SEED, draw))[size:]

    real = other_test_points if train is None else _resampler(train, size)
    return w2(_sampler(sample, size)), w2(real)


def _average(scores: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for score in scores for name in score)
    return {name: fmean(score[name] for score in scores if name in score) for name in names}


def _nll(snapshot: _Snapshot, snapshots: int) -> float:
    model, points, time = snapshot.model, snapshot.scored, snapshot.time
    paths = min(max(_NLL_PATHS // (len(points) * snapshots), _FEWEST_PATHS), _MOST_PATHS)

    def log_prob(rows: Tensor, paths: int, seed: int) -> Tensor:
        return model.at_rows(rows).log_prob(points[rows], time=time, paths=paths, seed=seed)

    if model.is_exact:
        nll = -float(model.log_prob(points, time=time).mean())
    else:
        nll = -mean_bound(log_prob, len(points), paths, _SEED)
    if not nll < _DIVERGED - float(model.manifold.log_reference(points).mean()):
        raise NumericalError(
            f"The model has diverged: its test NLL is {nll:.3g}. Lower optimizer.lr."
        )
    return nll


def _mass(snapshots: list[_Snapshot]) -> tuple[float, float]:
    """The mean mass of the snapshots and its standard error, with more draws while in doubt."""
    laws = [
        (model.at_rows(slice(row, row + 1)), time, train)
        for time, train, _, model, scored in snapshots
        for row in range(min(_MASS_CONTEXTS, len(scored)) if model.encoder else 1)
    ]
    draws, spent, total, variance = max(1024, _MASS_DRAWS // len(laws)), 0, 0.0, 0.0
    for index, multiple in enumerate(_MASS_ROUNDS):
        for model, time, train in laws:
            mass, error = total_mass(model, time, multiple * draws, _SEED + 2 * index, train)
            spent, total = spent + multiple, total + multiple * mass
            variance += (multiple * error) ** 2
        mass, error = total / spent, math.sqrt(variance) / spent
        if not is_in_doubt(mass, error):
            break
    return mass, error


def _w2(snapshot: _Snapshot) -> dict[str, float]:
    if snapshot.train is None and len(snapshot.test) < 2:
        return {}
    sample = partial(_sample, snapshot.model, snapshot.time)
    w2, floor = sampler_w2(snapshot.model.manifold.as_given, sample, snapshot.train, snapshot.test)
    return {"w2": w2, "w2_floor": floor}


def _sample(model: DensityModel, time: float | None, count: int) -> Tensor:
    """Points of a conditional model are each in one of its contexts, drawn at random."""
    if model.context_features is not None:
        generator = seeded(_SEED, device=model.device)
        model = model.with_features(resample(model.context_features, count, generator))
    return model.sample(count, seed=_SEED, time=time)


def _score_against_law(model: DensityModel, train: Populations, test: Tensor) -> dict[str, float]:
    """The true law's NLL, and for exact models KL(model ‖ law) and the effective sample size."""
    if train.log_prob is None:
        return {}
    scores = {"nll_true": -float(train.log_prob(test.double()).mean())}
    if model.is_exact and train.has_positive_law(model.manifold):
        x = model.sample(_KL_POINTS, _SEED).double()
        log_ratio = train.log_prob(x) - model.log_prob(x)
        weights = log_ratio.softmax(0)
        scores["reverse_kl"] = -float(log_ratio.mean())
        scores["ess"] = 1 / float(len(x) * weights.square().sum())
    return scores


def _score_held_out(
    model: DensityModel, held_out: Populations, index: int, train: Populations
) -> dict[str, float]:
    """W2 to a snapshot that training never saw: from the model, and from the two beside it."""
    time, cloud = held_out.times[index], held_out.points[index]
    model = model.with_features(model.features_of(held_out, index))
    following = sum(seen < time for seen in train.times)
    before, after = train.points[following - 1 : following + 1]
    size = min(len(cloud), len(before), len(after), _W2_POINTS)
    w2 = partial(_mean_w2, model.manifold.as_given, cloud, size)
    return {
        "held_out/w2": w2(_sampler(partial(_sample, model, time), size)),
        "held_out/w2_previous": w2(_resampler(before, size)),
        "held_out/w2_next": w2(_resampler(after, size)),
    }


def _score_bridge(model: Bridge, x: Tensor, y: Tensor, train: Tensor | None) -> dict[str, float]:
    """How the source's test points x fare when they are carried, against the target's, y."""

    def carried(count: int) -> Tensor:
        # Each draw has different points, as far as there are enough.
        order = subsample(x, len(x), seeded(_SEED))
        return model.simulate(order[torch.arange(count) % len(x)], seed=_SEED).end

    w2s = sampler_w2(model.manifold, carried, train, y) if len(y) > 1 else ()
    costs = transport_costs(model, x, y if train is None else train, _SEED)
    names = "cost", "cost_optimum", "w2", "w2_floor"
    return {f"bridge/{name}": score for name, score in zip(names, (*costs, *w2s), strict=False)}


def _sampler(sample: Callable[[int], Tensor], size: int) -> Callable[[int], Tensor]:
    return sample(_W2_DRAWS * size).split(size).__getitem__


def _resampler(points: Tensor, size: int) -> Callable[[int], Tensor]:
    return lambda draw: subsample(points, size, seeded(_SEED, draw, 1))


def _mean_w2(manifold: Manifold, test: Tensor, size: int, source: Callable[[int], Tensor]) -> float:
    """Every source is set against the same draws of test points, so differences are paired."""

    def distance(draw: int) -> float:
        return wasserstein(manifold, source(draw), subsample(test, size, seeded(_SEED, draw)))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return fmean(pool.map(distance, range(_W2_DRAWS)))
