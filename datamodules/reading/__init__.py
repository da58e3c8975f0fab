"""From a table as people save it to points on a manifold."""

from datamodules.reading.columns import Columns
from datamodules.reading.observations import Observations, read_observations

__all__ = ["Columns", "Observations", "read_observations"]
