# A CUDA GPU when there is one. Other keys go to the Lightning Trainer.
accelerator: auto
devices: 1  # more train one model together, by DDP
threads: null  # by default every core, or in a parallel sweep an even share
progress_bar: true
