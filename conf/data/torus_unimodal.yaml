_target_: datamodules.synthetic.torus.VonMisesMixture
size: 20000
centres: [[4.18, 5.96]]
split: grouped
batch_size: 1024
