# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      data: earthquake
      solver: geodesic_walk,chart_euler,frame_bundle
      ++budget.seconds: 20
