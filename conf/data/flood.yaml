# Large floods. Dartmouth Flood Observatory.
defaults:
  - points
  - _self_

source:
  _target_: datamodules.download.Source
  url: https://raw.githubusercontent.com/oxcsml/riemannian-score-sde/b35b739464ca8264e418e400301f5f45cb7a16b3/data
  file: flood.csv
  sha256:
    flood.csv: ffb1e3182c3053afcdeceec4727c262a29da10255d20747c08144da5b0963486
