"""The drift and diffusion networks."""

from rnsde_lightning.nets.diffusion import DiffusionNetwork
from rnsde_lightning.nets.drift import DriftNetwork, IntervalNetworks

__all__ = ["DiffusionNetwork", "DriftNetwork", "IntervalNetworks"]
