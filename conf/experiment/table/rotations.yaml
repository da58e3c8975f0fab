# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      manifold: so3
      model: rnsde,flow_matching
      ++budget.seconds: 60
