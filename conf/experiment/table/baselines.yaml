# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      data: earthquake
      model: mcnf,rcpm,flow_matching
      ++data.split: random
      ++budget.seconds: 120
