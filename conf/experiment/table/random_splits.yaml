# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      data: earthquake,flood,fire
      model: rnsde,kde
      ++seed: 0,1,2
      ++data.split: random
      ++model.min_scale: 0.001
      ++budget.seconds: 45
