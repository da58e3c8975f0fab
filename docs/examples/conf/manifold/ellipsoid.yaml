# @package _global_
defaults:
  - surface

manifold:
  path: docs/examples/ellipsoid.py
