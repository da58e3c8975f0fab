# Active fires. NASA FIRMS.
defaults:
  - points
  - _self_

source:
  _target_: datamodules.download.Source
  url: https://raw.githubusercontent.com/oxcsml/riemannian-score-sde/b35b739464ca8264e418e400301f5f45cb7a16b3/data
  file: fire.csv
  sha256:
    fire.csv: c5c6c9490b1d8c58ba9eb78d9e2f82d1c1e62694ca5cff917c54600d3d83f459
