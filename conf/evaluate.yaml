defaults:
  - _self_
  - optimizer: null
  - task: density
  - data: null
  - output
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

checkpoint: ???  # a model.ckpt, or the run folder that holds it
# The data and the seed of its split are the run's own, unless they are given.
data: {}
seed: null
figures: false

hydra:
  help:
    template: |
      Scores a saved model on the test part of its own data, or of other data, as in
      checkpoint=outputs/RUN data=points data.path=other.csv

      $CONFIG
