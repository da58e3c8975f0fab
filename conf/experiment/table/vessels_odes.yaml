# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      data: vessels
      ++budget.seconds: 280
      model: latent_ode,ode_rnn
      ++data.batch_size: 256
