"""The Fokker-Planck equation (10) on a grid, by Scharfetter-Gummel finite volumes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import exprel
from torch import Tensor

from rnsde_lightning.errors import InputError, require_count, require_positive
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.solvers.driver import SDE, Diffusion, Drift, Step, even_steps
from rnsde_lightning.tensors import as_tensor

DEFAULT_CELLS = 8192


@dataclass(frozen=True)
class GridDensity:
    """Densities with respect to volume, on the cells of a grid over the first chart."""

    #: The start, and the end of each step.
    times: list[float]
    #: [rows, columns, point_dim] centres and [rows, columns] areas of the cells.
    points: Tensor
    areas: Tensor
    #: [times, rows, columns].
    densities: Tensor
    #: The largest cell Péclet number. Well above 1, the grid blurs the density: use more cells.
    peclet: float

    def at(self, time: float) -> Tensor:
        """The density [rows, columns] at any time, interpolated between steps."""
        if not self.times[0] <= time <= self.times[-1]:
            raise InputError(f"time must be between {self.times[0]:g} and {self.times[-1]:g}.")
        position = float(np.interp(time, self.times, range(len(self.times))))
        before = min(int(position), len(self.times) - 2)
        return self.densities[before].lerp(self.densities[before + 1], position - before)


def has_grid(manifold: Manifold) -> bool:
    return manifold.dim == 2 and manifold.atlas is not None and manifold.atlas.orthogonal


class FiniteVolumes:
    """∂p/∂t = (β²/2) Δp − div(p W). Implicit steps keep p positive and its mass at 1."""

    def __init__(self, manifold: Manifold, cells: int = DEFAULT_CELLS) -> None:
        require_count(32, cells=cells)
        if not has_grid(manifold):
            raise InputError("The Fokker-Planck solver works on the 2-sphere and on 2-D tori.")
        assert manifold.atlas is not None
        self.atlas = atlas = manifold.atlas
        shape = atlas.grid_shape(cells)
        q = atlas.grid(shape)
        chart = torch.tensor([False])
        widths = q.new_tensor([high - low for low, high in atlas.bounds]) / q.new_tensor(shape)
        self.points = atlas.point(q, chart)
        self.areas = atlas.geometry(q, chart).log_volume.exp() * widths.prod()
        #: The typical width of a cell.
        self.spacing = math.sqrt(manifold.volume / self.areas.numel())

        # Each face lies between a cell and its successor along one axis. Poles have none.
        index = torch.arange(self.areas.numel()).view(shape)
        faces = []
        for axis, periodic in enumerate(atlas.periodic):
            own = index.narrow(axis, 0, shape[axis] - (not periodic)).flatten()
            faces.append((own, index.roll(-1, axis).flatten()[own], torch.full_like(own, axis)))
        sources, sinks, axes = (torch.cat(part) for part in zip(*faces, strict=True))
        self._sources, self._sinks = sources.numpy(), sinks.numpy()
        offsets = torch.diag(widths)[axes]
        middles = q.flatten(0, 1)[sources] + offsets / 2
        self._face_points = atlas.point(middles, chart)
        geometry = atlas.geometry(middles, chart)
        # Dotted with a vector, this gives its normal component times the gap between centres.
        lowered = offsets * geometry.metric.diagonal(0, -2, -1)
        basis = atlas.basis(middles, chart)
        self._reach = (lowered / basis.square().sum(-1)).unsqueeze(-1).mul(basis).sum(-2)
        face_volumes = geometry.log_volume.exp() * widths.prod()
        self._conductances = (face_volumes / (lowered * offsets).sum(-1)).numpy()

    @torch.no_grad()
    def solve(
        self, steps: Sequence[Step], initial: Tensor | None = None, like: Tensor | None = None
    ) -> GridDensity:
        """From the density `initial` [rows, columns], by default uniform.

        The steps' coefficients are called with the device and precision of `like`.
        """
        areas = self.areas.flatten().numpy()
        density = np.ones_like(areas) if initial is None else initial.double().cpu().numpy().ravel()
        if not (np.isfinite(density).all() and density.min() >= 0 and density.max() > 0):
            raise InputError("The initial density must be finite, not negative and not all zero.")
        densities, peclet, last = [density / (density @ areas)], 0.0, None
        face_points = self._face_points if like is None else self._face_points.to(like)
        for step in steps:
            shift, scale = (part.double().cpu() for part in step.increment(face_points))
            half_variance = float(scale) ** 2 / 2
            require_positive(diffusion=half_variance)
            numbers = (self._reach * shift).sum(-1).numpy() / half_variance
            rates = half_variance * self._conductances / exprel(np.stack([-numbers, numbers]))
            # Coefficients that do not depend on time need one factorisation.
            if last is None or not np.allclose(rates, last, rtol=1e-9, atol=0):
                factors, last = splu(self._system(areas, *rates), permc_spec="MMD_AT_PLUS_A"), rates
            densities.append(factors.solve(areas * densities[-1]))
            peclet = max(peclet, float(np.abs(numbers).max()))
        times = [steps[0].start, *(step.stop for step in steps)]
        stacked = torch.from_numpy(np.stack(densities)).view(-1, *self.areas.shape)
        return GridDensity(times, self.points, self.areas, stacked, peclet)

    def _system(self, areas: np.ndarray, onward: np.ndarray, back: np.ndarray) -> sparse.csc_array:
        """Areas, plus what leaves each cell in one step, less what its neighbours receive."""
        senders = np.concatenate([self._sources, self._sinks])
        receivers = np.concatenate([self._sinks, self._sources])
        shape = len(areas), len(areas)
        flows = sparse.csc_array(
            (np.concatenate([onward, back]), (receivers, senders)), shape=shape
        )
        return sparse.csc_array(sparse.diags_array(areas + flows.sum(0)) - flows)


def fokker_planck(
    manifold: Manifold,
    initial: Callable[[Tensor], Tensor] | None = None,
    drift: Drift | None = None,
    diffusion: Diffusion = 1.0,
    time: float = 1.0,
    steps: int = 100,
    cells: int = DEFAULT_CELLS,
) -> GridDensity:
    """The density of dX = W(t, X) dt + β(t) dB, whose paths `simulate` draws.

    `initial` maps float64 points [n, point_dim] to a density [n], up to a factor. It is uniform by
    default. The error is of first order in time / steps and of second order in the cells' width.
    """
    require_count(steps=steps)
    require_positive(time=time)
    grid = FiniteVolumes(manifold, cells)
    start = None if initial is None else as_tensor(initial(grid.points.flatten(0, 1)))
    return grid.solve(even_steps(SDE(manifold, drift, diffusion), 0.0, time, steps), start)
