"""The training objective: which losses apply when, and to which targets."""

import math

import torch
from torch import Generator, Tensor

from rnsde_lightning.models.base import Progress
from rnsde_lightning.models.rnsde.denoising import DenoisingLoss
from rnsde_lightning.models.rnsde.evolution import Evolution
from rnsde_lightning.models.rnsde.kantorovich import KantorovichLoss, Target
from rnsde_lightning.models.rnsde.settings import RNSDESettings
from rnsde_lightning.populations import Batch
from rnsde_lightning.solvers import Step

_SNAPSHOTS_AT_ONCE = 3
# A step with the Kantorovich loss costs about this many without. The two then share the time.
_DENOISING_STEPS_PER_MATCH = 8
# Under noise this many times its spread, the data looks like a single point.
_POINTLIKE = 10


class Objective:
    """Holds what training needs of the data, which a saved model leaves behind.

    `spreads` are the root mean square spreads of the snapshots.
    """

    def __init__(
        self,
        settings: RNSDESettings,
        denoising: DenoisingLoss,
        kantorovich: KantorovichLoss,
        steps: list[Step],
        evolution: Evolution | None,
        spreads: list[float],
    ) -> None:
        self.settings, self.denoising, self.kantorovich = settings, denoising, kantorovich
        self.evolution, self.spreads = evolution, spreads
        self.sde, self.heat = denoising.sde, denoising.heat
        # Transport cannot see detail finer than √ε, so after a warm start the later steps are
        # left to denoising.
        blur = math.sqrt(kantorovich.sinkhorn.epsilon) * spreads[0]
        reach = self.sde.time_of(blur) if settings.warm_start else 1.0
        last = max(1, math.ceil(reach * len(steps)))
        # So are the first steps towards a small cloud, which only gather the paths.
        skipped = self.sde.time_of(_POINTLIKE * spreads[0]) if settings.warm_start else 0.0
        self.steps = steps[min(int(skipped * len(steps)), last - 1) : last]

    def __call__(self, batch: Batch, progress: Progress, generator: Generator) -> dict[str, Tensor]:
        warm_start, terms = self.settings.warm_start, {}
        loss = batch.points.new_zeros(())
        points = batch.points[:, : self.kantorovich.sinkhorn.batch_size]
        if warm_start > 0:
            terms["denoising"] = self.denoising(batch.points[0], batch.rows[0], progress, generator)
            loss = terms["denoising"]
        is_due = warm_start == 0 or progress.step % _DENOISING_STEPS_PER_MATCH == 0
        if progress.share >= warm_start and warm_start < 1 and is_due:
            terms |= self._match_density(points[0], generator)
            loss = loss + self.settings.kantorovich_weight * terms["kantorovich"]
            loss = loss + terms.pop("overshoot") * (warm_start == 0)
            if warm_start > 0:
                loss = loss + self.denoising.diffusion_penalty(loss)
        if self.evolution is not None:
            terms["snapshots"] = self._match_snapshots(self.evolution, points, generator)
            loss = loss + terms["snapshots"]
        return {"loss": loss, **terms}

    def _match_density(self, data: Tensor, generator: Generator) -> dict[str, Tensor]:
        """Paths of the sampler against the data under heat, at one or two times."""
        indices = [len(self.steps)]
        if self.settings.warm_start == 0 and len(self.steps) > 1:
            indices.insert(0, 1 + _choose(len(self.steps) - 1, 1, generator)[0])
        targets = []
        for index in indices:
            scale = self.sde.noise_scale(self.steps[index - 1].stop)
            unit = self.spreads[0] ** 2 + min(scale, self.sde.widest / 2) ** 2
            targets.append(Target(index, self._heated(data, scale, generator), unit))
        if (begin := self.steps[0].start) == 0:
            start = self.heat.manifold.uniform(len(data), generator)
        else:
            start = self._heated(data, self.sde.noise_scale(begin), generator)
        return self.kantorovich(start, self.steps, targets, generator)

    def _heated(self, data: Tensor, scale: float, generator: Generator) -> Tensor:
        return self.heat(data, data.new_full((len(data), 1), scale**2), generator).point

    def _match_snapshots(
        self, evolution: Evolution, points: Tensor, generator: Generator
    ) -> Tensor:
        """Paths from the first snapshot against a few of the later ones: the integral in (63)."""
        chosen = [1 + index for index in _choose(len(points) - 1, _SNAPSHOTS_AT_ONCE, generator)]
        targets = [Target(evolution.arrivals[k], points[k], self.spreads[k] ** 2) for k in chosen]
        return self.kantorovich(points[0], evolution.steps(), targets, generator)["kantorovich"]


def _choose(limit: int, count: int, generator: Generator) -> list[int]:
    return sorted(
        torch.randperm(limit, generator=generator, device=generator.device)[:count].tolist()
    )
