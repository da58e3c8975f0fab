# The Kantorovich loss alone, from scratch.
defaults:
  - density_rnsde
  - _self_

warm_start: 0.0
