# @package _global_
defaults:
  - override /data: rotation_modes

manifold:
  _target_: rnsde_lightning.SO3
