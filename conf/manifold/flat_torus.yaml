# @package _global_
defaults:
  - override /data: torus_multimodal

manifold:
  _target_: rnsde_lightning.FlatTorus
  dim: ${count:${oc.select:data.columns.angles,null},2}  # as many as the data's angles, or else 2
