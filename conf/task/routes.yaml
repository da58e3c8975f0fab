# @package _global_
defaults:
  - override /optimizer: muon

task:
  _target_: rnsde_lightning.tasks.RouteTask
