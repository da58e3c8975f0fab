_target_: rnsde_lightning.RNSDE
steps: null  # solver steps from the uniform law to the data; by default chosen from the data
warm_start: 0.6  # share of the budget before the Kantorovich loss begins
gradient: pathwise  # or generator
kantorovich_weight: 1.0
drift: shared  # or per_interval
width: 192
depth: null  # by default 3 on surfaces and 4 in more dimensions
dropout: null  # by default 0 and 0.15
features: 192
grids: true  # learned features for fine detail on surfaces
min_scale: 0.0  # floor on the noise scale
mixed_precision: true
