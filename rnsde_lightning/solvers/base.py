"""What every scheme offers."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Generator, Tensor

from rnsde_lightning.manifolds import Manifold


class Increment(NamedTuple):
    """The coefficients of dX = W dt + β dB, integrated over one step of length h."""

    #: W h, tangent vectors [n, point_dim].
    shift: Tensor
    #: β √h: a scalar, or [n, 1].
    scale: Tensor


class Process(Protocol):
    def increment(self, x: Tensor, start: float, stop: float) -> Increment: ...


class State(NamedTuple):
    """Paths at one time."""

    point: Tensor
    #: The last step, as a tangent vector at `point`.
    arrival: Tensor
    #: Orthonormal frames [n, dim, point_dim], where the scheme carries them.
    frame: Tensor | None = None
    #: Which paths have met their stopping time, where the scheme has one.
    stopped: Tensor | None = None


class Reversal(NamedTuple):
    """A proposed step backwards in time."""

    point: Tensor
    #: What `log_step` needs to know of the forward step that undoes this one.
    trace: Tensor
    log_proposal: Tensor


class Solver(ABC):
    """One step of a scheme, forwards with noise passed in, and backwards for densities."""

    name: ClassVar[str]

    def __init__(self, manifold: Manifold) -> None:
        self.manifold = manifold

    @property
    def settings(self) -> dict[str, Any]:
        """Constructor arguments other than the manifold."""
        return {}

    def init(self, x: Tensor) -> State:
        return State(x, x.new_zeros(()).expand_as(x))

    @abstractmethod
    def step(self, state: State, increment: Increment, noise: Tensor) -> State:
        """`noise` is standard normal, [n, noise_dim]."""

    @abstractmethod
    def reverse(
        self, y: Tensor, proposal: Increment, steps_left: int, generator: Generator
    ) -> Reversal:
        """Draws a point from which a step may have come to y. `steps_left` counts this one."""

    @abstractmethod
    def log_step(self, reversal: Reversal, increment: Increment) -> Tensor:
        """Log density of the forward step, in the same measure as `reversal.log_proposal`."""
