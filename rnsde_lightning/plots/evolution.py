"""A Fokker-Planck solution as a figure and as an animation."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import map_coordinates

from rnsde_lightning.plots.density import colour_scale, panels
from rnsde_lightning.plots.views import View
from rnsde_lightning.solvers import GridDensity

_FRAMES = 20


class EvolutionPlot:
    def __init__(
        self, view: View, solution: GridDensity, show_time: Callable[[float], str]
    ) -> None:
        self.view, self.solution, self.show_time = view, solution, show_time
        atlas, points = view.manifold.atlas, view.pixel_points
        assert atlas is not None
        q = atlas.coordinates(points, atlas.first_chart(points)).numpy()
        low, high = np.transpose(atlas.bounds)
        cells = (q - low) / (high - low) * solution.areas.shape - 0.5
        self._cells = np.nan_to_num(cells.transpose(2, 0, 1))
        self._scale = colour_scale(self._pixels(len(solution.times) - 1))

    def figure(self) -> Figure:
        figure = panels(self.view, 2, 3, 13)
        grid = figure.subplots(2, 3)
        for axes, index in zip(grid.flat, self._spaced(6), strict=True):
            image = self.view.shade(axes, self._pixels(index), self._scale)
            self.view.frame(axes, self._caption(index))
        figure.colorbar(image, ax=grid, shrink=0.6, label="density per unit area")
        figure.suptitle("The density by the Fokker-Planck equation")
        return figure

    def animate(self, path: Path) -> None:
        figure = panels(self.view, 1, 1, 6)
        figure.set_dpi(80)
        canvas, axes = FigureCanvasAgg(figure), figure.subplots()
        image = self.view.shade(axes, self._pixels(0), self._scale)
        self.view.frame(axes, self._caption(0))
        frames = []
        for index in self._spaced(_FRAMES):
            image.set_data(np.maximum(self._pixels(index), self._scale.vmin or 0))
            axes.title.set_text(self._caption(index))
            canvas.draw()
            figure.set_layout_engine("none")
            frames.append(
                Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB").quantize(128)
            )
        durations = [160] * (_FRAMES - 1) + [1500]
        frames[0].save(path, save_all=True, append_images=frames[1:], duration=durations, loop=0)

    def _spaced(self, count: int) -> list[int]:
        return np.linspace(0, len(self.solution.times) - 1, count).round().astype(int).tolist()

    def _caption(self, index: int) -> str:
        return f"t = {self.show_time(self.solution.times[index])}"

    def _pixels(self, index: int) -> np.ndarray:
        density = map_coordinates(
            self.solution.densities[index].numpy(), self._cells, order=1, mode="nearest"
        )
        return density + 0 * self.view.pixel_volumes
