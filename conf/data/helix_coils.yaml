_target_: datamodules.synthetic.torus.HelixCoils
size: 20000
strands: 2
windings: 5
sigma: 0.03
split: grouped
batch_size: 1024
