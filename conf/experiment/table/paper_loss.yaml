# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      data: earthquake
      model: rnsde_paper
      ++model.restarts: true,false
      ++model.gradient: pathwise,generator
      ++budget.seconds: 20
