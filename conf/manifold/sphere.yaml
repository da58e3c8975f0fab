# @package _global_
defaults:
  - override /data: four_modes

manifold:
  _target_: rnsde_lightning.Sphere
  dim: 2
