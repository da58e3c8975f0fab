# @package _global_
# The appendix's own choices, with its equations corrected.
defaults:
  - override /solver: chart_euler
  - override /sinkhorn: plain
  - override /optimizer: adam
  - override /model: rnsde_paper

solver:
  change_chart: false
  stop: 1.0e+6  # within 1.8° of a pole
model:
  restarts: false
  width: 128
  features: 128
  gradient: generator
  drift: per_interval
