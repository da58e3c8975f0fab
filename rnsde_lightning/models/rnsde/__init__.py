"""The Riemannian neural SDE."""

from rnsde_lightning.models.rnsde.kantorovich import KantorovichLoss, Target
from rnsde_lightning.models.rnsde.model import RNSDE
from rnsde_lightning.models.rnsde.settings import SinkhornSettings

__all__ = ["RNSDE", "KantorovichLoss", "SinkhornSettings", "Target"]
