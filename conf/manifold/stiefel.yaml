# @package _global_
defaults:
  - override /data: modes

manifold:
  _target_: rnsde_lightning.Stiefel
  "n": 4
  p: 2
