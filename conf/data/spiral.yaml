_target_: datamodules.synthetic.sphere.Spiral
size: 20000
split: grouped
batch_size: 1024
