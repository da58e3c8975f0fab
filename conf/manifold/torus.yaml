# @package _global_
defaults:
  - override /data: helix_coils

manifold:
  _target_: rnsde_lightning.RingTorus
  R: 1.0
  r: 0.4
