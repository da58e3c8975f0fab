"""Pairs of clouds on the sphere to transport between."""

from functools import cache

import torch
from torch import Tensor

import rnsde_lightning as rl
from experiments.build import build_data, compose_settings
from rnsde_lightning.tensors import normal, resample, seeded

SPHERE = rl.Sphere()
PAIRS = ("Uniform to fires", "Fires to fires")
# Radians. It parts the copies that a large cloud has of each fire.
_JITTER = 0.01


def pair_of_clouds(pair: str, size: int) -> tuple[Tensor, Tensor]:
    """[size, 3] twice, in float64."""
    generator = seeded(size)

    def fires() -> Tensor:
        points = resample(_fires(), size, generator)
        return SPHERE.projx(points + _JITTER * normal((size, 3), points, generator))

    source = SPHERE.uniform(size, generator, torch.float64) if pair == PAIRS[0] else fires()
    return source, fires()


@cache
def _fires() -> Tensor:
    return build_data(compose_settings("data=fire")).observations.points.double()
