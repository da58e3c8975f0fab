# The paper's objective (63), which narrows the bundle.
defaults:
  - routes_rnsde
  - _self_

score: mge
kantorovich_weight: 1.0
