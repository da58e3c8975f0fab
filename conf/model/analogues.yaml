_target_: rnsde_lightning.Analogues
count: 24
