"""The length of training."""

from dataclasses import dataclass

from rnsde_lightning.errors import require_count, require_positive


@dataclass(frozen=True)
class Budget:
    """Training ends at `steps` or after `seconds` of wall-clock time, whichever comes first.

    With neither, it runs for the model's default number of steps.
    """

    steps: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        if self.steps is not None:
            require_count(**{"budget.steps": self.steps})
        if self.seconds is not None:
            require_positive(**{"budget.seconds": self.seconds})

    def spent(self, step: int, elapsed: float, default_steps: int) -> float:
        """The share that is spent, from 0 to 1."""
        steps = self.steps if self.steps or self.seconds else default_steps
        shares = [used / limit for used, limit in ((step, steps), (elapsed, self.seconds)) if limit]
        return min(1.0, max(shares, default=1.0))
