_target_: rnsde_lightning.Geodesic
