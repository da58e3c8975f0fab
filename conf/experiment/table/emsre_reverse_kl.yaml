# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      model: emsre
      ++model.objective: reverse_kl
      ++model.blocks: 6
      ++model.components: 5
      ++optimizer.lr: 0.03
      ++budget.seconds: 30
