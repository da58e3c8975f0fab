"""The choices that are left to the validation data, once the weights are final."""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rnsde_lightning.populations import Populations
from rnsde_lightning.routes import Legs, Tracks
from rnsde_lightning.routes.history import is_moored
from rnsde_lightning.routes.scores import energy_score, miss_and_radius
from rnsde_lightning.tensors import seeded, subsample

if TYPE_CHECKING:
    from rnsde_lightning.models import RNSDE, RouteRNSDE

#: How many validations draw as many paths as each of the two functions here.
SCORE_SCALE_CHECKS, ROUTE_CHECKS = 6.0, 15.0

_POINTS, _PATHS = 500, 16
# With few validation points, the choice stays within about this spread of the middle trial.
_SCORE_SCALES, _PRIOR_SPREAD = (0.95, 1.06, 1.17), 0.06
_WINDOWS, _LEGS, _SAMPLES, _BLOCKS = 300, 600, 32, 8
# A disc that is fitted to so few paths holds less than 90% of further ones.
_LEVEL = (0.91 * (_SAMPLES - 1) + 1) / (_SAMPLES + 1)
# The temperature is corrected twice, each time by a factor within these.
_GROWTHS = (0.93, 1.4)
# With this many validation segments, the temperature moves half as far as they suggest.
_HALF_TRUST = 20


def choose_score_scale(model: "RNSDE", val: Populations) -> float:
    """The lowest point of a parabola through the NLL at three trials, which share their noise."""
    (model, x), nlls = model.on_subsample(val, 0, _POINTS, seeded(0)), []
    time = model.times[0] if model.dynamics else None
    for model.sde.score_scale in _SCORE_SCALES:
        nlls.append(-float(model.log_prob(x, time=time, paths=_PATHS).mean()))
    factors = np.linspace(_SCORE_SCALES[0], _SCORE_SCALES[-1], 33)
    prior = ((factors - _SCORE_SCALES[1]) / _PRIOR_SPREAD) ** 2 / (2 * len(x))
    parabola = np.polynomial.Polynomial.fit(_SCORE_SCALES, nlls, 2)
    return float(factors[(parabola(factors) + prior).argmin()])


def calibrate_routes(model: "RouteRNSDE", val: Tracks) -> None:
    """Sets the model's `position_halves` and `temperature`, for forecasts and then for gaps.

    Positions mislead where few tracks have passed. But they help a ferry far more, and a few
    validation tracks may hold none, so they are given up only for a clear gain. The temperature
    aims at 90% coverage, since the energy score is lenient on tails that are too thin.
    """
    windows, ensemble = val.spread_windows(_WINDOWS), model.ensemble
    halves, temperatures = ensemble.position_halves, ensemble.temperature
    temperatures[:] = [1.0] * 8
    for job, examples in enumerate([val.forecasts(windows), *val.gaps(windows)[:1]]):
        chosen = subsample(torch.arange(len(examples.rows)), _LEGS, seeded(0))
        legs, truth, rows = examples.subset(chosen.sort().values)
        trials = {}
        for halves[job] in (2, 1, 0):
            trials[halves[job]] = _try(model, legs, truth)
        halves[job] = min(trials, key=lambda count: _upper_bound(trials[count][0] - trials[2][0]))
        growths = trials[halves[job]][1]
        moored = is_moored(model.manifold, model.in_units(legs), model.sde.pace)[:, 0].cpu()
        is_near = (legs.leads <= 1.45 * legs.leads[:, :1].median()).cpu()
        is_far = (legs.leads >= 0.95 * legs.leads.median()).cpu()
        for is_last in (False, True):
            for kind, (at_lead, is_own) in enumerate(product((is_near, is_far), (~moored, moored))):
                is_counted = at_lead & is_own[:, None]
                if count := len(val.segments[rows[is_counted]].unique()):
                    growth = growths[is_counted].quantile(_LEVEL).clamp(*_GROWTHS)
                    temperatures[job + 2 * kind] *= float(growth ** (count / (count + _HALF_TRUST)))
            growths = growths if is_last else _try(model, legs, truth)[1]


def _upper_bound(differences: Tensor) -> float:
    """Their mean and two standard errors. Adjacent legs share a track, so they count as blocks."""
    blocks = differences.tensor_split(min(len(differences), _BLOCKS))
    means = torch.stack([block.mean() for block in blocks])
    return float(means.mean() + 2 * means.std(correction=0) / max(len(means) - 1, 1) ** 0.5)


def _try(model: "RouteRNSDE", legs: Legs, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Energy scores [n], and the factors [n, m] by which the 90% discs miss or hold the truth."""
    paths = model.sample_legs(legs, _SAMPLES, seeded(0, device=model.device))
    truth = truth.to(paths)
    miss, radius = miss_and_radius(model.manifold, paths, truth)
    scores = energy_score(model.manifold, paths, truth, 4).mean(1).cpu()
    return scores, (miss / radius.clamp_min(1e-12)).cpu()
