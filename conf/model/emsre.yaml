# @package _global_
# Published: 6 blocks of 5, rate 2e-4.
defaults:
  - override /optimizer: adam

optimizer:
  lr: 0.2
model:
  _target_: rnsde_lightning.EMSRE
  objective: likelihood  # or reverse_kl
  blocks: 64
  components: 2
  batch_size: 256
