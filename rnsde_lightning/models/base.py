"""What every model offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.optim import Optimizer

from rnsde_lightning.checkpoint import Checkpoint, write_checkpoint
from rnsde_lightning.manifolds import Manifold


class Progress(NamedTuple):
    step: int
    #: The share of the budget that is spent, from 0 to 1.
    share: float


class Model(nn.Module, ABC):
    """A model is made in two stages, so that a checkpoint can remake it without the data.

    The constructor takes the user's `settings`. `prepare` measures the data and passes what it
    found, the `layout`, to `build`, which makes the networks. Both are plain values.
    """

    #: The name in checkpoints.
    name: ClassVar[str]

    def __init__(self, manifold: Manifold) -> None:
        super().__init__()
        self.manifold = manifold
        self.layout: dict[str, Any] = {}
        #: That of an interrupted run, which `prepare` must keep if this release would differ.
        self.resumed_layout: dict[str, Any] | None = None
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.get_buffer("_anchor").device

    @property
    def settings(self) -> dict[str, Any]:
        """Constructor arguments other than the manifold."""
        return {}

    @classmethod
    def from_settings(cls, manifold: Manifold, settings: dict[str, Any]) -> "Model":
        return cls(manifold, **settings)

    @property
    def default_steps(self) -> int:
        """The length of training when no budget is given. Zero if `prepare` does it all."""
        return 0

    @property
    def steps_per_validation(self) -> int:
        """The fewest steps between two validations."""
        return 500

    @property
    def follows_validation(self) -> bool:
        """Whether the validation score may choose among the weights met in training."""
        return True

    @property
    def validation_slack(self) -> float:
        """How much worse than its best that score may get before training goes back."""
        return 0.0 if self.follows_validation else math.inf

    def default_optimizer(self, parameters: Iterable[Tensor]) -> Optimizer:
        """For training without a config."""
        return torch.optim.Adam(parameters, lr=1e-3, fused=True)

    @abstractmethod
    def prepare(self, train: Any, val: Any, generator: Generator) -> None: ...

    @abstractmethod
    def build(self, layout: dict[str, Any]) -> None: ...

    def loss(self, batch: Any, progress: Progress, generator: Generator) -> dict[str, Tensor]:
        """The objective under "loss", and figures to log."""
        raise NotImplementedError

    def calibrate(self, val: Any) -> None:
        """Makes the choices that are left to the validation data, once the weights are final."""

    def save(self, path: str | Path) -> None:
        """Writes a file that `rnsde_lightning.load` opens with no config and no data."""
        saved = Checkpoint(self.manifold, self.name, self.settings, self.layout, self.state_dict())
        write_checkpoint(path, saved)
