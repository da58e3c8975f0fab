"""What a user can set."""

from dataclasses import dataclass

from rnsde_lightning.errors import require_choice, require_count
from rnsde_lightning.models.rnsde.settings import check_network


@dataclass(frozen=True)
class RouteSettings:
    #: The proper `energy` score, or the paper's `mge` (61), which narrows the bundle.
    score: str = "energy"
    #: The weight of the Kantorovich term beside the score.
    kantorovich_weight: float = 0.01
    #: Solver steps across a gap, or out to the horizon.
    steps: int = 12
    #: Independent sets of weights, of which each path follows one. By default, to suit the data.
    members: int | None = None
    width: int = 96
    features: int = 64
    dropout: float = 0.15
    #: Hidden layers in bfloat16, on hardware that has it.
    mixed_precision: bool = True

    def __post_init__(self) -> None:
        require_choice("model.score", self.score, ("energy", "mge"))
        require_count(2, **{"model.steps": self.steps})
        check_network(self, "members")
