# @package _global_
defaults:
  - override /data: modes

manifold:
  _target_: rnsde_lightning.ParametricSurface.from_file
  path: ???  # a Python file that defines embedding(u, v) and domain
