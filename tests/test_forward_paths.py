"""Densities from backward paths that meet forward ones, against known answers."""

import math

import pytest
import torch

import rnsde_lightning as rl
from rnsde_lightning.solvers import FunctionProcess, PathDensity, even_steps
from rnsde_lightning.solvers.forward_paths import ForwardPaths
from rnsde_lightning.tensors import seeded
from tests.support import quadrature

STEPS = 12


def density_of(manifold, pull):
    """A drift to one place, under noise that falls from 0.5 a step to 0.15."""

    def drift(t, x):
        return pull * manifold.logmap(x, manifold.projx(torch.ones(1, manifold.point_dim)))

    def diffusion(t):
        return 0.5 * math.sqrt(STEPS) * 0.3**t

    steps = even_steps(FunctionProcess(manifold, drift, diffusion), 0, 1, STEPS)
    return PathDensity(rl.GeodesicWalk(manifold), steps, seeded(0)), steps


@pytest.fixture
def meetings(monkeypatch):
    """The number of points whose paths met forward ones, at each meeting."""
    counts, log_prob = [], ForwardPaths.log_prob

    def counted(self, index, x, generator):
        counts.append(len(x))
        return log_prob(self, index, x, generator)

    monkeypatch.setattr(ForwardPaths, "log_prob", counted)
    return counts


def test_the_heat_kernel_keeps_the_uniform_law_of_the_sphere():
    """A long last step, in which the sphere's curvature changes the volume by 2%."""
    sphere = rl.Sphere()
    steps = even_steps(FunctionProcess(sphere, None, 0.27 * math.sqrt(2)), 0, 1, 2)
    y, start = sphere.uniform(2000), lambda count, generator: sphere.uniform(count, generator)
    forward = ForwardPaths(rl.GeodesicWalk(sphere), steps, start, y, 32, 1.0, 0)
    assert (forward.covered == 2).all()
    found = forward.log_prob(1, y[:, None].expand(-1, 8, -1), seeded(0)).exp().mean()
    assert found * sphere.volume == pytest.approx(1, abs=0.006)


@pytest.mark.parametrize("manifold", [rl.Sphere(), rl.FlatTorus()], ids=["sphere", "flat_torus"])
def test_many_points_get_the_densities_that_few_do(manifold, meetings):
    density, _ = density_of(manifold, 4.0)
    x, areas = quadrature(manifold, 1500)
    together = density.log_prob(x.float(), 32)
    assert len(meetings) > 1
    assert areas @ together.double().exp() == pytest.approx(1, abs=0.03)
    rows = together.argsort(descending=True)[:200:20]
    alone = torch.cat([density.log_prob(x[row, None].float(), 2048) for row in rows])
    assert abs((together[rows] - alone).mean()) < 0.15
    assert (together[rows] - alone).abs().max() < 0.6


def test_forward_paths_save_most_of_the_drift_s_work(monkeypatch):
    sphere, rows = rl.Sphere(), []
    density, steps = density_of(sphere, 4.0)
    x = rl.solvers.run_steps(density.solver, sphere.uniform(2000), steps, seeded(1)).end
    increment = FunctionProcess.increment

    def counted(self, x, *times):
        rows.append(len(x))
        return increment(self, x, *times)

    monkeypatch.setattr(FunctionProcess, "increment", counted)
    density.log_prob(x, 32)
    assert sum(rows) < len(x) * 32 * STEPS / 2


def test_an_outlier_s_paths_go_back_until_the_noise_spans_its_distance_from_the_rest():
    torus = rl.FlatTorus()
    steps = even_steps(FunctionProcess(torus, None, 0.1), 0, 1, 4)
    y = torch.tensor([[0.0, 0.0]] * 8000 + [[0.6, 0.0]])
    forward = ForwardPaths(
        rl.GeodesicWalk(torus), steps, lambda count, _: torch.zeros(count, 2), y, 4, 2.0, 0
    )
    assert forward.covered[[0, -1]].tolist() == [4, 0]


def test_the_mass_of_a_region_gets_more_precise_with_more_points(monkeypatch):
    monkeypatch.setattr("rnsde_lightning.solvers.path_density.MOST_SHARING", 7000)
    sphere, sets, build = rl.Sphere(), [], ForwardPaths.__init__

    def recorded(self, *arguments):
        build(self, *arguments)
        sets.append(arguments[-1])

    monkeypatch.setattr(ForwardPaths, "__init__", recorded)
    density, steps = density_of(sphere, 4.0)
    x, areas = quadrature(sphere, 27_000)
    masses = areas * density.log_prob(x.float(), 4).exp()
    assert len(set(sets)) == 4
    ends = rl.solvers.run_steps(density.solver, sphere.uniform(40_000), steps, seeded(1)).end
    expected = float((ends[:, 2] > 0.7).double().mean())
    assert masses[x[:, 2] > 0.7].sum() == pytest.approx(expected, abs=0.02)
