# A CUDA GPU when there is one. Other keys go to the Lightning Trainer.
accelerator: auto
devices: 1
progress_bar: true
