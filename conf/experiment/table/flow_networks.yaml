# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      data: earthquake
      model: flow_matching
      ++model.network: rnsde
      ++model.depth: 3
      ++budget.seconds: 20
