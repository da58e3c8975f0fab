# @package _global_
defaults:
  - by_task@model: ${task}_rnsde_paper
  - override /optimizer: adam
