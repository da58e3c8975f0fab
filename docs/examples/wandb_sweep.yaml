# wandb sweep docs/examples/wandb_sweep.yaml, and then wandb agent SWEEP_ID on each machine.
program: experiments.run
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - +manifold=sphere
  - data=four_modes
  - budget.seconds=60
  - figures=false
  - ${args_no_hyphens}
method: bayes
metric:
  name: val/nll
  goal: minimize
parameters:
  optimizer.lr: {distribution: log_uniform_values, min: 0.001, max: 0.02}
  model.width: {values: [32, 64, 128]}
  sinkhorn.epsilon: {values: [0.003, 0.01, 0.03]}
