# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      manifold: flat_torus
      data: protein
      model: rnsde,rnsde_paper,mcnf,rcpm,flow_matching,kde
      ++seed: 0,1,2
      ++budget.seconds: 60
