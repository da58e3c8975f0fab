_target_: rnsde_lightning.KDE
min_scale: 0.0  # floor on the bandwidths
