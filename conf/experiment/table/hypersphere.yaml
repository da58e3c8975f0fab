# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      ++manifold.dim: 10
      data: modes
      model: rnsde,flow_matching
      ++budget.seconds: 60
