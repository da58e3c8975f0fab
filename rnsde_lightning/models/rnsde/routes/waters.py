"""Where the training tracks went."""

from typing import Any

import torch
from torch import Tensor

from rnsde_lightning.tensors import seeded, subsample

_LANDMARKS, _PROBES = 256, 8192
# A place is known within this many paces of the tracks.
_MARGIN = 3


def chart_waters(embedded: Tensor, pace: float) -> dict[str, Any]:
    """`landmarks` such that every fix [n, ·] lies within about `reach` of one.

    They are rounded, so a checkpoint holds no fix.
    """
    probes = subsample(embedded, _PROBES, seeded(0))
    landmarks, distances = [probes[0]], (probes - probes[0]).norm(dim=-1)
    while len(landmarks) < _LANDMARKS and distances.max() > pace:
        landmarks.append(probes[distances.argmax()])
        distances = distances.minimum((probes - landmarks[-1]).norm(dim=-1))
    cover = max(pace, float(distances.max()))
    grain = cover / embedded.shape[1] ** 0.5
    rounded = (torch.stack(landmarks) / grain).round() * grain
    return {"landmarks": rounded.tolist(), "reach": 1.5 * cover + _MARGIN * pace}


def is_charted(embedded: Tensor, layout: dict[str, Any]) -> Tensor:
    """[n, 1]."""
    landmarks = embedded.new_tensor(layout["landmarks"], dtype=torch.float64)
    return torch.cdist(embedded.double(), landmarks).amin(1, keepdim=True) < layout["reach"]
