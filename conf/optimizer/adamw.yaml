_target_: torch.optim.AdamW
lr: 6.0e-3
betas: [0.9, 0.99]
weight_decay: 0.1
fused: true
