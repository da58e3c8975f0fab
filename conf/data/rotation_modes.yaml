defaults:
  - modes
  - _self_

modes: 16
