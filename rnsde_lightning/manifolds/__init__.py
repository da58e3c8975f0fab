"""Compact Riemannian manifolds."""

from rnsde_lightning.manifolds.base import Manifold
from rnsde_lightning.manifolds.flat_torus import FlatTorus
from rnsde_lightning.manifolds.parametric import ParametricSurface
from rnsde_lightning.manifolds.ring_torus import RingTorus
from rnsde_lightning.manifolds.sphere import Sphere

__all__ = ["FlatTorus", "Manifold", "ParametricSurface", "RingTorus", "Sphere"]
