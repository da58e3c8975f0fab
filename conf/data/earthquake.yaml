# Significant earthquakes. NOAA NGDC.
defaults:
  - points
  - _self_

source:
  _target_: datamodules.download.Source
  url: https://raw.githubusercontent.com/oxcsml/riemannian-score-sde/b35b739464ca8264e418e400301f5f45cb7a16b3/data
  file: quakes_all.csv
  sha256:
    quakes_all.csv: 3e5e1a10fb2faf1899106264289334037d039f00f5265d13dad388a93d8ff2f7
