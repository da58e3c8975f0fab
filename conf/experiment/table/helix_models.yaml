# @package _global_
defaults:
  - /tabulate

hydra:
  sweeper:
    params:
      manifold: torus
      model: rnsde,rnsde_paper,mcnf,rcpm,flow_matching,kde
      ++seed: 0,1,2
      ++budget.seconds: 60
