_target_: rnsde_lightning.FrameBundle
