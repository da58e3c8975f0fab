_target_: datamodules.synthetic.torus.Correlated
size: 20000
split: grouped
batch_size: 1024
