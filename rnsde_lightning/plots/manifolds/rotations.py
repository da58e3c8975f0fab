"""Rotations on a Mollweide map."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from rnsde_lightning.manifolds import SO3


def mollweide_figure(so3: SO3, data: Tensor, samples: Tensor) -> Figure:
    """A dot stands where a rotation takes the z axis, and its colour is the turn about it."""
    figure = Figure((13, 3.8), layout="constrained")
    grid = figure.subplots(1, 2, subplot_kw={"projection": "mollweide"})
    for axes, name, cloud in zip(grid, ("Data", "Model"), (data, samples), strict=True):
        matrices = so3.to_matrices(cloud.cpu())
        x, y, z = matrices[:, :, 2].T
        twist = torch.atan2(matrices[:, 2, 1], -matrices[:, 2, 0]).rad2deg()
        dots = axes.scatter(
            torch.atan2(y, x), z.clamp(-1, 1).asin(), 3, twist, cmap="hsv", vmin=-180, vmax=180
        )
        axes.set(title=f"{name}: where the z axis points", xticklabels=[], yticklabels=[])
        axes.grid(color="0.85")
    figure.colorbar(dots, ax=grid, shrink=0.8, label="turn about it: third angle of ZYZ (°)")
    return figure
