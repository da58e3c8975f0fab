# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      model: rcpm
      ++model.objective: reverse_kl
      ++budget.seconds: 30
