# Backbone angles φ and ψ. Richardson Lab Top8000, CC BY 4.0.
defaults:
  - points
  - _self_

_target_: datamodules.points.Protein
residue: his  # or cys, cispro
source:
  _target_: datamodules.download.Source
  url: https://raw.githubusercontent.com/rlabduke/reference_data/cbe300663a2bb55015cf9e9978c720cb12dbf52f/Top8000/Top8000_filtered_residues_rotarama/srcdata
  file: rota8000-%s.csv
  coordinate_unit: radians
  sha256:
    rota8000-cispro.csv: ef3f4c33d13c1aa5838a261b9f2dbf36005c84f72926de227770b13c2f910912
    rota8000-cys.csv: c590f9380042894297854c19c59ed051a69a560ee2560b90087de743699bf71c
    rota8000-his.csv: 6c189127a8383bc10fc1fd78c8c03e66250b8a715d24b192c00893302488d997
columns:
  angles: [1, 2]
unit: degrees
