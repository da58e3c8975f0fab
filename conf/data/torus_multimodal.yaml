_target_: datamodules.synthetic.torus.VonMisesMixture
size: 20000
centres: [[0.21, 2.85], [1.89, 6.18], [3.77, 1.56]]
split: grouped
batch_size: 1024
