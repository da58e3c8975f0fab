_target_: rnsde_lightning.ChartEuler
change_chart: true
# The paper's clamp (59) and stopping time (51). Both change the law.
clamp: null
stop: null
