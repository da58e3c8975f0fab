# Atlantic storms. NOAA HURDAT2.
defaults:
  - tracks
  - _self_

source:
  _target_: datamodules.download.Source
  url: https://raw.githubusercontent.com/ResidentMario/hurdat2/f0bffeb2302c6f0f5b3d86a10cd1a0fdfac4df81/data
  file: atlantic_storms.csv
  sha256:
    atlantic_storms.csv: 5a3c9e8f5c6124ae4c32a5ca0272471ec466d5ebbe0af9691ee3a495ea37564a
window: 24
observed: 12
