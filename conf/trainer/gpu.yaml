defaults:
  - auto
  - _self_

accelerator: cuda
batch_factor: 4  # on data.batch_size and model.batch_size, unless you set them
