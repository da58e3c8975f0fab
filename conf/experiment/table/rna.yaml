# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      manifold: flat_torus
      data: rna
      model: rnsde,kde
      ++data.split: random
      ++budget.seconds: 360
