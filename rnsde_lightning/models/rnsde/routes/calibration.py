"""The choices that are left to the validation tracks, for forecasts and for gaps apart.

`sighted` is how many halves of the paths see their place. Places help where many tracks have
passed, and mislead where a few have. `temperature` scales the noise towards 90% coverage, since the
energy score is lenient on tails that are too thin.
"""

import torch
from torch import Tensor

from rnsde_lightning.models.route import RouteModel
from rnsde_lightning.routes import Legs, Tracks
from rnsde_lightning.routes.scores import energy_score, miss_and_radius
from rnsde_lightning.tensors import seeded, subsample

_WINDOWS, _LEGS, _SAMPLES = 300, 600, 32
_TEMPERATURES = (0.9, 1.3)
# With this many validation segments, the temperature moves half as far as they suggest.
_DOUBT = 30


def calibrate(model: RouteModel, val: Tracks) -> None:
    """Sets them in the model's layout."""
    windows, segments = val.spread_windows(_WINDOWS), len(val.segments[val.windows].unique())
    for job, (legs, truth, _) in enumerate([val.forecasts(windows), *val.gaps(windows)[:1]]):
        chosen = subsample(torch.arange(legs.count), _LEGS, seeded(0))
        trials = {
            halves: _try(model, job, halves, legs.rows(chosen), truth[chosen])
            for halves in (2, 1, 0)
        }
        best = min(trials, key=lambda halves: trials[halves][0])
        temperature = trials[best][1].clamp(*_TEMPERATURES) ** (segments / (segments + _DOUBT))
        model.layout["sighted"][job], model.layout["temperature"][job] = best, float(temperature)


def _try(
    model: RouteModel, job: int, halves: int, legs: Legs, truth: Tensor
) -> tuple[float, Tensor]:
    """The energy score, and the factor by which the 90% discs would have to grow."""
    model.layout["sighted"][job], model.layout["temperature"][job] = halves, 1.0
    bundle = model.sample_legs(legs, _SAMPLES, seeded(0, device=model.device))
    truth = truth.to(bundle)
    miss, radius = miss_and_radius(model.manifold, bundle, truth)
    # A disc that is fitted to so few paths holds less than 90% of further ones.
    level = (0.9 * (_SAMPLES - 1) + 1) / (_SAMPLES + 1)
    growth = (miss / radius.clamp_min(1e-12)).quantile(level)
    return float(energy_score(model.manifold, bundle, truth, 4).mean()), growth
