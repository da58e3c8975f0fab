# For snapshots, where a higher rate interpolates worse.
defaults:
  - adamw
  - _self_

lr: 3.0e-3
