"""Entropic optimal transport."""

from rnsde_lightning.transport.divergence import Transport, sinkhorn_divergence
from rnsde_lightning.transport.map import TransportMap, transport_map
from rnsde_lightning.transport.potential import Potential
from rnsde_lightning.transport.sinkhorn import SinkhornResult, sinkhorn

__all__ = [
    "Potential",
    "SinkhornResult",
    "Transport",
    "TransportMap",
    "sinkhorn",
    "sinkhorn_divergence",
    "transport_map",
]
