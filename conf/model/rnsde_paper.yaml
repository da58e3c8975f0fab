# The Kantorovich loss alone, from scratch.
defaults:
  - rnsde
  - _self_

warm_start: 0.0
width: 128
features: 128
