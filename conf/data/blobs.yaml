_target_: datamodules.synthetic.blobs.Blobs
size: 20000
modes: 4
sigma: 0.05  # as a share of the diagonal of the bounding box
split: grouped
batch_size: 1024
