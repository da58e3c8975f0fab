# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      data: four_modes,checkerboard,earthquake,fire
      model: rnsde,rnsde_paper,mcnf,rcpm,emsre,flow_matching,kde
      ++seed: 0,1,2
      ++budget.seconds: 60
