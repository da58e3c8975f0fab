_target_: datamodules.synthetic.modes.Modes
size: 20000
modes: 8
sigma: 0.2
split: grouped
batch_size: 1024
