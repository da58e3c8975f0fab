"""The total mass of a model's density."""

import math

from rnsde_lightning.mixtures import KernelMixture, bandwidth_ladder, neighbour_distances
from rnsde_lightning.models import DensityModel
from rnsde_lightning.tensors import seeded

_CENTRES = 4096
_HELD_OUT = 1024
_STRATA = 8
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
    # Kernels fit worse in more dimensions, where it takes more of everything.
    effort = 1 if manifold.dim <= 2 else 4
    samples = model.sample(effort * _CENTRES + _HELD_OUT, seed, time=time)
    centres, held_out = samples[_HELD_OUT:], samples[:_HELD_OUT]
    embedded = manifold.kernel.to_spheres(centres)
    by_crowding = centres[neighbour_distances(embedded, [8], embedded)[0].argsort()]
    proposal = KernelMixture(manifold, by_crowding, bandwidth_ladder(embedded), _STRATA)
    proposal.fit(held_out)
    proposal.weights *= 1 - _UNIFORM_SHARE
    proposal.weights[-1] += _UNIFORM_SHARE
    x = proposal.sample(effort * draws, seeded(seed, 1, device=model.device))
    ratios = (
        (model.log_prob(x, time=time, paths=_PATHS, seed=seed + 1) - proposal.log_prob(x))
        .double()
        .exp()
    )
    return float(ratios.mean()), float(ratios.std()) / math.sqrt(len(ratios))
