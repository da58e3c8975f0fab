seed: 0
budget:
  steps: 120
  seconds: null
figures: false
resume: null
solver:
  _target_: rnsde_lightning.GeodesicWalk
sinkhorn:
  _target_: rnsde_lightning.SinkhornSettings
  epsilon: 0.01
  tolerance: 0.02
  max_iterations: 100
  debias: true
  batch_size: 32
optimizer:
  _target_: torch.optim.AdamW
  lr: 0.003
  betas:
  - 0.9
  - 0.99
  weight_decay: 0.1
  fused: true
model:
  _target_: rnsde_lightning.RNSDE
  steps: 4
  warm_start: 0.6
  gradient: pathwise
  kantorovich_weight: 1.0
  drift: shared
  width: 8
  depth: null
  dropout: null
  features: 8
  grids: true
  min_scale: 0.0
  mixed_precision: true
task:
  _target_: rnsde_lightning.tasks.DensityTask
data:
  _target_: datamodules.synthetic.sphere.FourModes
  size: 300
  split: grouped
  batch_size: 1024
manifold:
  _target_: rnsde_lightning.Sphere
  dim: 2
trainer:
  accelerator: auto
  devices: 1
  progress_bar: true
logger:
  enabled: false
names:
  data: four_modes
  model: rnsde
  overrides:
  - ++data.size=300
  - ++model.width=8
  - ++model.features=8
  - ++model.steps=4
  - ++sinkhorn.batch_size=32
  - ++figures=false
  - logger=none
  - ++budget.steps=120
