_target_: datamodules.synthetic.sphere.Checkerboard
size: 20000
split: grouped
batch_size: 1024
