# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      data: hurricanes
      ++budget.seconds: 150
      model: latent_ode,ode_rnn
      ++data.batch_size: 256
