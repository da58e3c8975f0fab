_target_: datamodules.points.PointsFile
path: null
# Names or positions, where the usual names do not apply.
columns:
  lat: null
  lon: null
  time: null
  track: null
  angles: null
unit: null  # degrees or radians
split: grouped  # or random, which leaks repeated points
batch_size: 1024
