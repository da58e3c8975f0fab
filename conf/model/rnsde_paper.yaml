defaults:
  - by_task@_here_: ${task}_rnsde_paper
