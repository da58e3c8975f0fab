# @package _global_
# Synthetic routes.
defaults:
  - override /task: routes

data:
  _target_: datamodules.synthetic.routes.Lanes
  size: 400
  fixes: 96
  window: 64
  observed: 32
  known_every: 9
  batch_size: 512
