import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rnsde_lightning as rl
from tests.support import manifold_named

SPHERE = rl.Sphere()


def heat_kernel(x, centre, variance):
    degrees = np.arange(60)
    weights = (2 * degrees + 1) / (4 * math.pi) * np.exp(-degrees * (degrees + 1) * variance / 2)
    return torch.from_numpy(np.polynomial.legendre.legval((x @ centre).numpy(), weights)).clamp_min(
        0
    )


@pytest.mark.parametrize("centre", [[0, 0, 1.0], [0.6, 0, 0.8], [-1.0, 0, 0]])
def test_it_matches_the_heat_kernel_at_any_time(centre):
    centre = torch.tensor(centre).double()
    solution = rl.fokker_planck(SPHERE, lambda x: heat_kernel(x, centre, 0.1), None, 0.7, 1.0, 200)
    for time in (0.333, 1.0):
        expected = heat_kernel(solution.points, centre, 0.1 + 0.49 * time)
        assert (solution.areas * (solution.at(time) - expected).abs()).sum() < 0.006


@pytest.mark.parametrize("name", ["sphere", "torus", "flat_torus"])
def test_it_matches_simulation_with_drift_and_a_changing_diffusion(name):
    manifold = manifold_named(name)

    def drift(t, x):
        return manifold.tangent(
            x, 2 * manifold.embed(x).roll(1, -1)[:, -manifold.noise_dim :] + 1 - t
        )

    def diffusion(t):
        return 1 - t / 2

    solution = rl.fokker_planck(manifold, None, drift, diffusion, steps=50, cells=3000)
    end = rl.simulate(manifold, manifold.uniform(20_000), drift, diffusion, steps=100, seed=0).end
    masses, embedded = (
        (solution.areas * solution.at(1)).flatten(),
        manifold.embed(solution.points).flatten(0, 1),
    )
    for power in (1, 2):
        simulated = (manifold.embed(end) ** power).mean(0).double()
        assert_close(masses @ embedded**power, simulated, atol=0.025, rtol=0)
    assert (solution.at(1) * manifold.volume - 1).abs().max() > 0.5


def test_a_strong_drift_keeps_the_density_positive_with_mass_one():
    pole = torch.tensor([0, 0.6, 0.8]).double()
    solution = rl.fokker_planck(SPHERE, drift=lambda t, x: 30 * pole, diffusion=0.5, steps=20)
    assert solution.peclet > 5
    assert solution.densities.min() >= 0
    assert_close((solution.densities * solution.areas).sum((1, 2)), torch.ones(21).double())
    mean = (solution.at(1) * solution.areas * (solution.points @ pole)).sum()
    assert 1 - mean == pytest.approx(0.25 / 60, rel=0.05)


def test_what_it_cannot_solve_is_refused():
    with pytest.raises(rl.InputError, match="2-D tori"):
        rl.fokker_planck(rl.FlatTorus(3))
    with pytest.raises(rl.InputError, match="between 0 and 1"):
        rl.fokker_planck(SPHERE, steps=2, cells=100).at(2)
