# The seven torsion angles of RNA residues, from the Protein Data Bank.
defaults:
  - points
  - _self_

source:
  _target_: datamodules.download.Source
  url: https://raw.githubusercontent.com/vislearn/FFF/02db8ec7e1a8cf87bd311893e1a24f4b0eb646d8/fff/data/raw_data/torus
  file: rna.tsv
  coordinate_unit: radians
  sha256:
    rna.tsv: 189183ca25bd45c8a7578d3c1cd8a555b5139bb1ab0ac1a0bd25672be19badf7
columns:
  angles: [2, 3, 4, 5, 6, 7, 8]
unit: degrees
