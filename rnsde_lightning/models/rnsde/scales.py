"""The model's lengths and sizes, chosen from the data: a harbour is far smaller than the globe."""

import math
from dataclasses import replace
from typing import Any

from torch import Tensor

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.mixtures import spread_of, typical_gap
from rnsde_lightning.models.rnsde.settings import RNSDESettings, SinkhornSettings
from rnsde_lightning.models.rnsde.smoothing import Smoothing
from rnsde_lightning.nets.grid import grid_sizes

_STEPS_PER_FOLD = 4.4
_FEWEST_STEPS, _MOST_STEPS = 32, 128
_MANY_POINTS = 8000
_STEPS_FROM_SCRATCH = 8


def with_network_sizes(options: RNSDESettings, manifold: Manifold, snapshots: int) -> RNSDESettings:
    """Fills in the sizes that the user left open."""
    sizes: dict[str, Any] = {"width": 192, "depth": 3, "features": 192, "dropout": 0.0}
    if manifold.dim > 2:
        # There data is sparse, and a network overfits long before it fits.
        sizes |= {"depth": 4, "dropout": 0.15}
    elif options.grids and snapshots == 1:
        # The grids hold the detail.
        sizes |= {"width": 64, "features": 48}
    return replace(options, **{k: v for k, v in sizes.items() if getattr(options, k) is None})


def choose_scales(
    manifold: Manifold,
    embedded: Tensor,
    smoothing: Smoothing,
    options: RNSDESettings,
    sinkhorn: SinkhornSettings,
) -> dict[str, Any]:
    """The `widest` and `narrowest` noise, the drift's `finest` detail and `grids`, and `steps`."""
    spread, widest = spread_of(embedded), manifold.mixing_scale
    # In more than two dimensions a kernel must span wider gaps than a network, and fine features
    # only serve to memorise.
    excess = max(1.0, manifold.dim / 2)
    narrowest = smoothing.quantile(0.05) / excess
    finest = max(typical_gap(embedded) * excess**1.8, narrowest)
    if not options.sees_detail:
        # Transport of whole paths cannot see detail much finer than √ε.
        finest = narrowest = max(narrowest, math.sqrt(sinkhorn.epsilon) * spread / 2)
    narrowest = min(max(narrowest, options.min_scale), widest / 10)
    steps = max(_STEPS_PER_FOLD * excess**0.7 * math.log(widest / narrowest), _FEWEST_STEPS)
    # Many points fix the weights of the modes so well that the solver's error would show.
    steps *= min(max(len(embedded) / _MANY_POINTS, 1), 4) ** 0.5
    steps = min(round(steps), _MOST_STEPS) if options.sees_detail else _STEPS_FROM_SCRATCH
    has_grids = options.grids and manifold.dim <= 2
    return {
        "widest": widest,
        "narrowest": narrowest,
        "finest": finest,
        "grids": grid_sizes(embedded, spread, narrowest) if has_grids else None,
        "steps": options.steps or steps,
        "corrects": options.warm_start > 0,
    }
