"""Checkpoints of earlier formats, as the current one."""

import math
from typing import Any

import torch


def upgraded(version: int, model: dict[str, Any]) -> dict[str, Any]:
    """The `model` entry of a checkpoint. The weights need no change."""
    if version == 1 and model["name"] == "rnsde":
        layout = model["layout"] | {"sharpness": 1.0, "corrects": False}
        if layout["grids"] is not None:
            levels, rows = layout["grids"]
            ends = 0.03 * layout["first"]["spread"], layout["finest"]
            cells = torch.logspace(*map(math.log10, ends), levels).tolist()
            layout["grids"] = {"cells": cells, "rows": [rows] * levels}
        model = model | {"layout": layout, "settings": model["settings"] | {"restarts": False}}
    return model
