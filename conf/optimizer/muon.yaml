_target_: rnsde_lightning.nets.muon.Muon
lr: 1.0e-2
momentum: 0.95
weight_decay: 0.1
