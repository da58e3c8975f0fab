# @package _global_
defaults:
  - override /data: modes

manifold:
  # A place and an angle, such as the time of year.
  _target_: rnsde_lightning.Product
  factors:
    - _target_: rnsde_lightning.Sphere
    - _target_: rnsde_lightning.FlatTorus
      dim: 1
