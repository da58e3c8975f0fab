hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  help:
    app_name: rnsde
