# @package _global_
# As published, but for the rate (1e-3).
defaults:
  - override /optimizer: adam

optimizer:
  lr: 1.5e-2
model:
  _target_: rnsde_lightning.MCNF
  width: 32
  depth: 4
  charts: 4
  batch_size: 200
