# What the experiments behind the tables of docs/results.md share: jobs abreast, on one core each.
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN
  launcher:
    batch_size: 1
trainer:
  threads: 1
figures: false
