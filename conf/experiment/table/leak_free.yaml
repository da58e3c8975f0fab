# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      data: earthquake,flood,fire
      model: rnsde,kde
      ++seed: 0,1,2
      ++budget.seconds: 150
