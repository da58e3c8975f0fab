"""The total mass of a model's density."""

import math

from rnsde_lightning.mixtures import KernelMixture, bandwidth_ladder
from rnsde_lightning.models import DensityModel
from rnsde_lightning.tensors import seeded

_CENTRES = 4096
_HELD_OUT = 1024
_PATHS = 4
_UNIFORM_SHARE = 0.05


def total_mass(
    model: DensityModel, time: float | None = None, draws: int = 8192, seed: int = 0
) -> tuple[float, float]:
    """∫ exp(log_prob) and its standard error, by importance sampling.

    The proposal is a kernel estimate of the model's samples. Its own density is exact, and its
    uniform part finds mass that `log_prob` claims and `sample` never visits.
    """
    manifold = model.manifold
    centres, held_out = model.sample(_CENTRES + _HELD_OUT, seed, time=time).split(_CENTRES)
    proposal = KernelMixture(manifold, centres, bandwidth_ladder(manifold.kernel.to_spheres(centres)))
    proposal.fit(held_out)
    proposal.weights *= 1 - _UNIFORM_SHARE
    proposal.weights[-1] += _UNIFORM_SHARE
    x = proposal.sample(draws, seeded(seed, 1, device=model.device))
    ratios = (model.log_prob(x, time=time, paths=_PATHS, seed=seed + 1) - proposal.log_prob(x)).double().exp()
    return float(ratios.mean()), float(ratios.std()) / math.sqrt(draws)
