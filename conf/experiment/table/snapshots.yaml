# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      data: hurricane_snapshots
      ++data.hold_out: 4
