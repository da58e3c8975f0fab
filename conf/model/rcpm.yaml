# @package _global_
# Published: 5 blocks of 68, a fixed softness of 0.1, rate 1e-3.
defaults:
  - override /optimizer: adam

optimizer:
  lr: 2.0e-2
model:
  _target_: rnsde_lightning.RCPM
  objective: likelihood  # or reverse_kl
  blocks: 8
  components: 48
  softness: 0.1
  batch_size: 256
