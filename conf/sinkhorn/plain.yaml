# The paper's plain dual, which shrinks the spread.
defaults:
  - default
  - _self_

debias: false
