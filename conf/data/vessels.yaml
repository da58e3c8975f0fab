# Voyages of the English East India Company, 1789-1834 (Brohan et al. 2012).
defaults:
  - tracks
  - _self_

source:
  _target_: datamodules.download.ImmaArchive
  url: https://github.com/oldweather/EEIC/archive/b9eb3e7a5e91599162342dcda2bc6880df8be2b0.tar.gz
  file: east_india_imma.tar.gz
  sha256:
    east_india_imma.tar.gz: c3b811aea5ca541211c2ce28cfa595cd9c93f8c633fd76b3b3da1de3f6bc9001
