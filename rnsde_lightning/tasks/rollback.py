"""Going back to the best weights when training starts to overfit."""

import math

from torch import Tensor, nn

_STANDARD_ERRORS = 1.5
_RATE_CUT = 0.25


class Rollback:
    """Keeps a long budget from giving a worse model than a short one."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self.best: tuple[Tensor, dict[str, Tensor]] | None = None
        #: What the learning rate is to be multiplied by.
        self.rate_factor = 1.0

    def review(self, losses: Tensor, slack: float = 0.0) -> bool:
        """Takes the loss of each validation point. Says whether it put the best weights back."""
        losses = losses.cpu()
        if self.best is None or losses.mean() < self.best[0].mean():
            self.best = (
                losses,
                {name: part.clone() for name, part in self._model.state_dict().items()},
            )
            return False
        excess = losses - self.best[0]
        if len(excess) < 2:
            return False
        if excess.mean() <= slack + _STANDARD_ERRORS * excess.std() / math.sqrt(len(excess)):
            return False
        self._model.load_state_dict(self.best[1])
        self.rate_factor *= _RATE_CUT
        return True
