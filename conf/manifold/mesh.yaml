# @package _global_
defaults:
  - override /data: blobs

manifold:
  _target_: rnsde_lightning.Mesh.from_file
  path: null  # OBJ, PLY, STL or OFF; by default a generated mesh
  largest_part: false  # of a mesh in several parts, keep the largest
  reach: 0.02  # how far from the surface points may lie, as a share of its diagonal
