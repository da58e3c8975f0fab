_target_: torch.optim.Adam
lr: 1.0e-3
fused: true
