# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      manifold: mesh
      ++manifold.path: ${oc.env:RNSDE_DATA}/spot.obj
      ++budget.seconds: 60
