"""The training objective: which losses apply when, and to which targets."""

import torch
from torch import Generator, Tensor

from rnsde_lightning.models.base import Progress
from rnsde_lightning.models.rnsde.denoising import DenoisingLoss
from rnsde_lightning.models.rnsde.evolution import Evolution
from rnsde_lightning.models.rnsde.generation import QUICK_STEPS
from rnsde_lightning.models.rnsde.kantorovich import KantorovichLoss, Target
from rnsde_lightning.models.rnsde.settings import RNSDESettings
from rnsde_lightning.populations import Batch
from rnsde_lightning.solvers import even_steps

_SNAPSHOTS_AT_ONCE = 3
# Transport costs twice as much as denoising. After its first steps, every third one does as well.
_FIRST_MATCHES, _MATCHING_INTERVAL = 200, 3
# Under noise this many times its spread, the data looks like a single point.
_POINTLIKE = 10
# In a single step the noise only adds to the cost, so β must be held near β₀.
_DIFFUSION_PENALTY = 5.0
# The squared length that ε is a share of in a single step, in units of σ².
_STEP_UNIT = 50


class Objective:
    """Holds what training needs of the data, which a saved model leaves behind.

    `spreads` are the root mean square spreads of the snapshots.
    """

    def __init__(
        self,
        settings: RNSDESettings,
        denoising: DenoisingLoss,
        kantorovich: KantorovichLoss,
        steps: int,
        evolution: Evolution | None,
        spreads: list[float],
    ) -> None:
        self.settings, self.denoising, self.kantorovich = settings, denoising, kantorovich
        self.evolution, self.spreads = evolution, spreads
        self.sde, self.heat = denoising.sde, denoising.heat
        if settings.warm_start > 0 and steps > QUICK_STEPS + 2:
            steps = QUICK_STEPS
        # After a warm start, the first steps towards a small cloud only gather the paths.
        skipped = self.sde.time_of(_POINTLIKE * spreads[0]) if settings.warm_start else 0.0
        self.steps = even_steps(self.sde, 0.0, 1.0, steps)[min(int(skipped * steps), steps - 1) :]

    def __call__(self, batch: Batch, progress: Progress, generator: Generator) -> dict[str, Tensor]:
        warm_start, weight = self.settings.warm_start, self.settings.kantorovich_weight
        points = batch.points[:, : self.kantorovich.sinkhorn.batch_size]
        if warm_start > 0:
            loss = self.denoising(batch.points[0], batch.rows[0], progress, generator)
            terms = {"denoising": loss}
            if _is_matching_due(progress, warm_start):
                terms |= self._match_sampler(points[0], generator)
                loss = loss + weight * terms["kantorovich"]
        elif self.settings.restarts:
            terms = self._match_step(points[0], batch.rows[0, : points.shape[1]], generator)
            times = torch.linspace(0, 1, 32, device=points.device).unsqueeze(-1)
            loss = weight * terms["kantorovich"]
            loss = loss + _DIFFUSION_PENALTY * self.sde.diffusion(times).square().mean()
        else:
            terms = self._match_paths(
                points[0], [1 + _choose(len(self.steps), 1, generator)[0]], generator
            )
            loss = weight * terms["kantorovich"] + terms["overshoot"]
        terms.pop("overshoot", None)
        if self.evolution is not None:
            terms["snapshots"] = self._match_snapshots(self.evolution, points, generator)
            loss = loss + terms["snapshots"]
        return {"loss": loss, **terms}

    def _match_sampler(self, data: Tensor, generator: Generator) -> dict[str, Tensor]:
        """The few-step sampler against the data. Its noisy gradient spares the denoised drift."""
        self.sde.drift.requires_grad_(False)
        terms = self._match_paths(data, [], generator)
        self.sde.drift.requires_grad_(True)
        return terms

    def _match_paths(
        self, data: Tensor, earlier: list[int], generator: Generator
    ) -> dict[str, Tensor]:
        """Paths against the data under heat, at their end and after `earlier` counts of steps."""
        targets = []
        for index in sorted({*earlier, len(self.steps)}):
            scale = self.sde.noise_scale(self.steps[index - 1].stop)
            unit = self.spreads[0] ** 2 + min(scale, self.sde.widest / 2) ** 2
            targets.append(Target(index, self._heated(data, scale, generator), unit))
        if (begin := self.steps[0].start) == 0:
            start = self.heat.manifold.uniform(len(data), generator)
        else:
            start = self._heated(data, self.sde.noise_scale(begin), generator)
        return self.kantorovich(start, self.steps, targets, generator)

    def _match_step(self, data: Tensor, rows: Tensor, generator: Generator) -> dict[str, Tensor]:
        """One step against the data under heat, from the same points under more heat.

        The process is Markov, so if each step is right, so is the path. Here ε can follow σ down.
        """
        step = self.steps[_choose(len(self.steps), 1, generator)[0]]
        before, after = (self.sde.noise_scale(time) ** 2 for time in (step.start, step.stop))
        smoothing = self.denoising.smoothing.draw(rows, generator).square() - self.sde.narrowest**2
        end = self.heat(data, after + smoothing.clamp_min(0), generator).point
        start = self.heat.step(end, data.new_tensor(before - after), generator).point
        return self.kantorovich(
            start,
            [step],
            [Target(1, end, _STEP_UNIT * before, True)],
            generator,
        )

    def _heated(self, data: Tensor, scale: float, generator: Generator) -> Tensor:
        return self.heat(data, data.new_full((len(data), 1), scale**2), generator).point

    def _match_snapshots(
        self, evolution: Evolution, points: Tensor, generator: Generator
    ) -> Tensor:
        """Paths from the first snapshot against a few of the later ones: the integral in (63)."""
        chosen = [1 + index for index in _choose(len(points) - 1, _SNAPSHOTS_AT_ONCE, generator)]
        targets = [Target(evolution.arrivals[k], points[k], self.spreads[k] ** 2) for k in chosen]
        return self.kantorovich(points[0], evolution.steps(), targets, generator)["kantorovich"]


def _is_matching_due(progress: Progress, warm_start: float) -> bool:
    if warm_start == 1 or progress.share < warm_start:
        return False
    steps_since = progress.step * (1 - warm_start / progress.share)
    return steps_since < _FIRST_MATCHES or progress.step % _MATCHING_INTERVAL == 0


def _choose(limit: int, count: int, generator: Generator) -> list[int]:
    return sorted(
        torch.randperm(limit, generator=generator, device=generator.device)[:count].tolist()
    )
