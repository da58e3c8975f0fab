# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      manifold: flat_torus
      data: protein
      model: rnsde,kde
      ++seed: 0,1,2
      ++budget.seconds: 150
