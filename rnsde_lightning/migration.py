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
            coarsest, finest = 0.03 * layout["first"]["spread"], layout["finest"]
            cells = torch.logspace(math.log10(coarsest), math.log10(finest), levels).tolist()
            layout["grids"] = {"cells": cells, "rows": [rows] * levels}
        model = model | {"layout": layout, "settings": model["settings"] | {"restarts": False}}
    return model
