"""The test protocol. It owns its seeds and sizes, so that no training option can move it."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from rnsde_lightning.errors import NumericalError
from rnsde_lightning.evaluation.mass import total_mass
from rnsde_lightning.evaluation.wasserstein import wasserstein
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models import DensityModel
from rnsde_lightning.populations import Populations, Split
from rnsde_lightning.tensors import seeded, subsample

_SEED = 20_221_128
_NLL_POINTS = 4000
# An SDE's bound is the tighter the more paths each point gets of these.
_NLL_PATHS, _FEWEST_PATHS, _MOST_PATHS = 2**18, 64, 256
_KL_POINTS = 8192
_MASS_DRAWS = 16_384
_W2_POINTS = 1000
_W2_DRAWS = 16
# A model this many nats worse than the uniform law has diverged.
_DIVERGED = 200.0


def evaluate(model: DensityModel, split: Split) -> dict[str, float]:
    """Scores on the test points, averaged over snapshots, and on any held-out snapshots."""
    train, test, held_out = (
        part.to(model.device) for part in (split.train, split.test, split.held_out)
    )
    scores = _average(
        [
            _score_snapshot(model, time, seen, unseen, len(test.times))
            for time, seen, unseen in zip(_times(test), train.points, test.points, strict=True)
        ]
    )
    scores["mass_error"] /= math.sqrt(len(test.times))
    scores["nll_is_bound"] = int(not model.is_exact)
    scores |= _score_against_law(model, train, test.points[0])
    if held_out.times:
        pairs = zip(held_out.times, held_out.points, strict=True)
        scores |= _average([_score_held_out(model, time, cloud, train) for time, cloud in pairs])
    return {f"test/{name}": score for name, score in scores.items()}


def validation_nll(model: DensityModel, val: Populations) -> Tensor:
    """A quick, loose figure for each point of the last snapshot. Points and noise never vary."""
    return -model.log_prob(subsample(val.points[-1], 1000, seeded(_SEED)), paths=4, seed=_SEED)


def sampler_w2(
    manifold: Manifold, sample: Callable[[int], Tensor], train: Tensor, test: Tensor
) -> tuple[float, float]:
    """W2 from samples to test points, and its floor: the same from as many training points."""
    size = min(len(test), len(train), _W2_POINTS)
    w2 = partial(_mean_w2, manifold, test, size)
    return w2(_sampler(sample, size)), w2(_resampler(train, size))


def _scored(test: Tensor, snapshots: int) -> Tensor:
    return subsample(test, max(100, _NLL_POINTS // snapshots), seeded(_SEED))


def _times(populations: Populations) -> tuple[float | None, ...]:
    return populations.times if len(populations.times) > 1 else (None,)


def _average(scores: list[dict[str, float]]) -> dict[str, float]:
    return {name: fmean(score[name] for score in scores) for name in scores[0]}


def _score_snapshot(
    model: DensityModel, time: float | None, train: Tensor, test: Tensor, snapshots: int
) -> dict[str, float]:
    scored = _scored(test, snapshots)
    paths = min(max(_NLL_PATHS // (len(scored) * snapshots), _FEWEST_PATHS), _MOST_PATHS)
    nll = -float(model.log_prob(scored, time=time, paths=paths, seed=_SEED).mean())
    if not nll < math.log(model.manifold.volume) + _DIVERGED:
        raise NumericalError(
            f"The model has diverged: its test NLL is {nll:.3g}. Lower optimizer.lr."
        )
    mass, mass_error = total_mass(model, time, max(1024, _MASS_DRAWS // snapshots), _SEED, train)
    w2, floor = sampler_w2(
        model.manifold, partial(model.sample, seed=_SEED, time=time), train, test
    )
    return {"nll": nll, "mass": mass, "mass_error": mass_error, "w2": w2, "w2_floor": floor}


def _score_against_law(model: DensityModel, train: Populations, test: Tensor) -> dict[str, float]:
    """Its NLL on the same points, and for exact models KL(model ‖ law) and the effective share."""
    if train.log_prob is None:
        return {}
    scores = {"nll_true": -float(train.log_prob(_scored(test, 1).double()).mean())}
    if model.is_exact and train.has_positive_law(model.manifold):
        x = model.sample(_KL_POINTS, _SEED).double()
        log_ratio = train.log_prob(x) - model.log_prob(x)
        weights = log_ratio.softmax(0)
        scores["reverse_kl"] = -float(log_ratio.mean())
        scores["ess"] = 1 / float(len(x) * weights.square().sum())
    return scores


def _score_held_out(
    model: DensityModel, time: float, cloud: Tensor, train: Populations
) -> dict[str, float]:
    """W2 to a snapshot that training never saw: from the model, and from the two beside it."""
    following = sum(seen < time for seen in train.times)
    before, after = train.points[following - 1 : following + 1]
    size = min(len(cloud), len(before), len(after), _W2_POINTS)
    w2 = partial(_mean_w2, model.manifold, cloud, size)
    return {
        "held_out/w2": w2(_sampler(partial(model.sample, seed=_SEED, time=time), size)),
        "held_out/w2_previous": w2(_resampler(before, size)),
        "held_out/w2_next": w2(_resampler(after, size)),
    }


def _sampler(sample: Callable[[int], Tensor], size: int) -> Callable[[int], Tensor]:
    return sample(_W2_DRAWS * size).split(size).__getitem__


def _resampler(points: Tensor, size: int) -> Callable[[int], Tensor]:
    return lambda draw: subsample(points, size, seeded(_SEED, draw, 1))


def _mean_w2(manifold: Manifold, test: Tensor, size: int, source: Callable[[int], Tensor]) -> float:
    """Every source meets the same draws of test points, so their differences are paired."""

    def distance(draw: int) -> float:
        return wasserstein(manifold, source(draw), subsample(test, size, seeded(_SEED, draw)))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return fmean(pool.map(distance, range(_W2_DRAWS)))
