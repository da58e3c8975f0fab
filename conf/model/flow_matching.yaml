# @package _global_
# Sized for minutes on a CPU. Published networks are far larger, and train for hours on a GPU.
defaults:
  - override /optimizer: adam

optimizer:
  lr: 6.0e-3
model:
  _target_: rnsde_lightning.FlowMatching
  network: plain  # or rnsde
  width: 96
  depth: 7
  batch_size: 512
