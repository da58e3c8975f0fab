# Volcanic eruptions. NOAA NGDC.
defaults:
  - points
  - _self_

source:
  _target_: datamodules.download.Source
  url: https://raw.githubusercontent.com/oxcsml/riemannian-score-sde/b35b739464ca8264e418e400301f5f45cb7a16b3/data
  file: volerup.csv
  sha256:
    volerup.csv: f7bbaf32a412f5fe82350f48e0c55100be260803969c16557343f687fd0593fc
