_target_: rnsde_lightning.SinkhornSettings
epsilon: 0.01  # as a share of the data's mean squared spread
tolerance: 0.02
max_iterations: 100
debias: true
batch_size: 256
