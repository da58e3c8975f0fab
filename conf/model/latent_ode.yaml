_target_: rnsde_lightning.LatentODE
width: 48
latent: 16
steps: 8
