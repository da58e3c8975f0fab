"""What every model offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor, nn
from torch.optim import Optimizer

from rnsde_lightning.checkpoints import Checkpoint, save_tensors
from rnsde_lightning.errors import InputError
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.objectives import Progress
from rnsde_lightning.presets import preset_optimizer
from rnsde_lightning.registry import arguments_of, describe, plain
from rnsde_lightning.tensors import Array


class Model(nn.Module, ABC):
    """A model is made in two stages, so that a checkpoint can remake it without the data.

    The constructor takes the user's `settings`. `prepare` measures the data and passes what it
    found, the `layout`, to `build`, which makes the networks. Both are plain values.

    Args:
        manifold: Where the data lies.
    """

    #: The name in checkpoints.
    name: ClassVar[str]

    def __init__(self, manifold: Manifold) -> None:
        super().__init__()
        self.manifold = manifold
        self.layout: dict[str, Any] = {}
        #: What it was trained on and how that was read, as plain values.
        self.provenance: dict[str, Any] = {}
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.get_buffer("_anchor").device

    @property
    def settings(self) -> dict[str, Any]:
        """Constructor arguments other than the manifold."""
        return arguments_of(self)

    @property
    def is_fitted(self) -> bool:
        """Whether it has seen data, and so has its networks."""
        return bool(self.layout)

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

    @property
    def calibration_share(self) -> float:
        """The share of a budget in seconds for the part of `calibrate` that grows with it."""
        return 0.0

    @property
    def calibration_checks(self) -> float:
        """About how many validations take as long as the rest of `calibrate`."""
        return 0.0

    def default_optimizer(self, parameters: Iterable[Tensor]) -> Optimizer:
        """For training without a config."""
        return preset_optimizer("adam", parameters)

    def move_to(self, manifold: Manifold) -> None:
        """Works from now on with a centred or rescaled copy of its manifold."""
        self.manifold = manifold

    def setup(self, train: Any, val: Any, generator: Generator) -> None:
        """Calls `prepare`. A fitted model that trains by steps keeps its layout and weights."""
        layout, weights = self.layout, self.state_dict()
        self.prepare(train, val, generator)
        if layout and self.default_steps and self.layout is not layout:
            self.build(layout)
            self.to(self.device).load_state_dict(weights)

    @abstractmethod
    def prepare(self, train: Any, val: Any, generator: Generator) -> None:
        """Measures the training and validation data, and calls `build`."""

    @abstractmethod
    def build(self, layout: dict[str, Any]) -> None:
        """Keeps the layout as `self.layout`, and makes the networks."""

    def loss(self, batch: Any, progress: Progress, generator: Generator) -> dict[str, Tensor]:
        """The objective under "loss", and figures to log."""
        raise NotImplementedError

    def calibrate(self, val: Any) -> None:
        """Makes the choices that are left to the validation data, once the weights are final."""

    def to_checkpoint(self) -> dict[str, Any]:
        """The plain values and tensors that `save` writes."""
        self.require_fitted()
        records = plain([self.layout, self.provenance], "The model's layout and provenance")
        weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.state_dict().items()}
        return Checkpoint(describe(self.manifold), describe(self), *records, weights).to_contents()  # type: ignore[call-arg]

    def save(self, path: str | Path) -> None:
        """Writes a file at `path` that `rl.load` opens with no config and no data."""
        save_tensors(self.to_checkpoint(), Path(path).expanduser())

    def require_fitted(self) -> None:
        if not self.is_fitted:
            raise InputError(f"This {type(self).__name__} is not fitted yet. Train it first.")

    def _points(self, x: Array) -> tuple[Tensor, Tensor]:
        """The caller's points as a tensor, and as float32 rows on the model's device."""
        self.require_fitted()
        x = self.manifold.as_points(x)
        return x, self.manifold.projx(x.reshape(-1, x.shape[-1])).to(self.device, torch.float32)
