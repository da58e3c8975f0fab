"""The SDE as a model of routes."""

from rnsde_lightning.models.rnsde.routes.model import RouteRNSDE

__all__ = ["RouteRNSDE"]
