# @package _global_
# The paper's setting: objective (63) on 100 routes of 64 timestamps.
defaults:
  - override /data: vessels
  - override /model: rnsde_paper
  - override /optimizer: adam

data:
  routes: 100
budget:
  steps: 2000
