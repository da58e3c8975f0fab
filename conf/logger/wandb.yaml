# Other keys go to wandb.init.
enabled: true
project: ${oc.env:WANDB_PROJECT,rnsde-lightning}
mode: null  # online when there are credentials, and offline otherwise
