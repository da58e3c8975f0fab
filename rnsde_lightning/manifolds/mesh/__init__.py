"""Triangle meshes."""

from rnsde_lightning.manifolds.mesh.manifold import Mesh

__all__ = ["Mesh"]
