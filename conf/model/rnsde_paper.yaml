# @package _global_
# The Kantorovich loss alone, from scratch.
defaults:
  - rnsde@model
  - override /optimizer: adam

model:
  warm_start: 0.0
  width: 128
  features: 128
