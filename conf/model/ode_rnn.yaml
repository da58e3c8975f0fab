_target_: rnsde_lightning.ODERNN
width: 48
steps: 8
