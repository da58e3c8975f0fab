"""Riemannian flow matching."""

import math
from typing import Any, Literal

import torch
from torch import Generator, Tensor, nn

from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.mixtures import extent_of, typical_gap
from rnsde_lightning.models.base import Progress
from rnsde_lightning.models.baselines.ode import ODEFlow
from rnsde_lightning.nets import DriftNetwork
from rnsde_lightning.nets.field import PlainField
from rnsde_lightning.nets.grid import grid_sizes
from rnsde_lightning.populations import Batch
from rnsde_lightning.registry import register
from rnsde_lightning.replay import replayed
from rnsde_lightning.settings import (
    BatchSize,
    Depth,
    Width,
    validated,
)
from rnsde_lightning.tensors import uniform


@register
@validated("model")
class FlowMatching(ODEFlow):
    """Regression on the velocity of geodesics from uniform points to data (Chen and Lipman, 2024).

    Args:
        manifold: Where the data lies.
        network: `plain` is the published kind, an MLP with swish units. `rnsde` is the SDE's drift
            network, which tells the gain of the network from that of the method.
        width: Of the network.
        depth: Its hidden layers.
        batch_size: The points of each batch that a step uses.
    """

    name = preset = "flow_matching"
    takes_context = True
    needs_compact = False
    default_steps = 20_000

    def __init__(
        self,
        manifold: Manifold,
        network: Literal["plain", "rnsde"] = "plain",
        width: Width = 96,
        depth: Depth = 7,
        batch_size: BatchSize = 512,
    ) -> None:
        super().__init__(manifold, width=width, depth=depth, batch_size=batch_size)
        self.network = network

    def _measure(self, points: Tensor) -> dict[str, Any]:
        embedded = self.domain.embed(points)
        scales = extent_of(embedded) | {"finest": typical_gap(embedded)}
        has_grids = self.domain.dim <= 2
        grids = grid_sizes(embedded, scales["spread"], scales["finest"]) if has_grids else None
        return {"scales": scales | {"grids": grids}}

    def build(self, layout: dict[str, Any]) -> None:
        self.layout = layout
        width, depth = self.sizes["width"], self.sizes["depth"]
        conditions = sum(self.encoder.widths) if self.encoder else 0
        self.field: PlainField | DriftNetwork
        if self.network == "plain":
            self.field = PlainField(self.domain, width, depth, nn.SiLU, conditions)
        else:
            sizes = layout["scales"] | {"width": width, "depth": depth, "features": width}
            self.field = DriftNetwork(
                self.domain, mixed_precision=False, conditions=conditions, **sizes
            )

    def grid(self, steps: int) -> list[float]:
        # Paths turn sharply as they reach the data.
        return [1 - (1 - share) ** 3 for share in super().grid(steps)]

    def velocity(self, x: Tensor, time: Tensor) -> Tensor:
        context = [] if self.context_features is None else [self.context_features]
        if self.network == "plain":
            return self.field(x, time, *context)
        # That network reads time as the log of the noise scale that remains.
        widest = self.domain.mixing_scale / 2
        finest = min(self.layout["scales"]["finest"], widest / 10)
        sigma = torch.lerp(torch.full_like(time, widest), time.new_tensor(finest), time)
        return self.field(x, (widest / sigma).log() / math.log(widest / finest), sigma, *context)

    def loss(self, batch: Batch, progress: Progress, generator: Generator) -> dict[str, Tensor]:
        return replayed(self._regress, batch, generator)

    def _regress(self, batch: Batch, generator: Generator) -> dict[str, Tensor]:
        data = batch.points[0, : self.sizes["batch_size"]]
        model = self.on_batch(batch, generator).at_rows(slice(len(data)))
        away = self.domain.logmap(data, self.domain.reference(len(data), generator, data.dtype))
        left = 1 - uniform((len(data), 1), data, generator)
        x, arrival = self.domain.flow(data, away * left)
        # Regression bears rounding well, and the solver does not.
        self.field.mixed_precision = True
        error = model.velocity(x, 1 - left) + arrival / left
        self.field.mixed_precision = False
        return {"loss": self.domain.inner(x, error).mean()}
