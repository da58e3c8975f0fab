"""The ring torus, chart calculus and users' surfaces, against known answers."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.testing import assert_close

import rnsde_lightning as rl
from rnsde_lightning.manifolds.calculus import laplacian
from tests.support import manifold_named

FIRST = torch.tensor([False])
TORUS = rl.RingTorus()


def ring(u, v):
    return (1 + 0.4 * np.cos(v)) * np.cos(u), (1 + 0.4 * np.cos(v)) * np.sin(u), 0.4 * np.sin(v)


@pytest.fixture(scope="module")
def sheared():
    """The ring torus in coordinates whose metric is not diagonal."""
    return rl.ParametricSurface.from_function(lambda u, v: ring(u + v, v), "torus")


def test_ring_torus_reference_values():
    assert TORUS.volume == pytest.approx(15.79136704)
    assert TORUS.uniform(400_000)[:, 1].cos().mean() == pytest.approx(0.2, abs=0.004)
    geometry = TORUS.atlas.geometry(torch.tensor([0.3, 1.0]).double(), FIRST)
    assert geometry.metric.flatten().tolist() == pytest.approx([1.478950098, 0, 0, 0.16], abs=1e-7)
    mixed, lifted = -0.2767721431, 2.558326175
    expected = [0, mixed, mixed, 0, lifted, 0, 0, 0]
    assert geometry.christoffel.flatten().tolist() == pytest.approx(expected, abs=1e-6)
    assert geometry.ito_drift.tolist() == pytest.approx([0, -0.8649129471], abs=1e-6)


@pytest.mark.parametrize(
    ("start", "end", "distance"),
    [
        ((0, 0), (1, 0), 1.400000),
        ((0, 0), (2, 0), 2.712070),
        ((0, 0), (math.pi, 0), 3.564756),
        ((0, 0), (math.pi, math.pi), 2.745506),
        ((0, math.pi / 2), (math.pi / 2, math.pi / 2), 1.429545),
        ((0.3, 0.5), (1.4, 2.0), 1.284753),
    ],
)
def test_ring_torus_reference_distances(start, end, distance):
    assert TORUS.dist(start, end) == pytest.approx(distance, rel=5e-4)


def shortest_polyline(torus, start, end, pieces=60):
    """By minimising the energy of polylines, bent each way, over each way round the tube."""
    gap = (end - start + math.pi) % math.tau - math.pi
    share = np.linspace(0, 1, pieces + 1)[:, None]
    lengths = []
    for winding in (0, -np.sign(gap[1]) * math.tau):
        line = start + share * (gap + np.array([0, winding]))

        def energy(offsets, line=line):
            path = line + np.pad(offsets.reshape(-1, 2), [(1, 1), (0, 0)])
            (du, dv), v = np.diff(path, axis=0).T, (path[1:, 1] + path[:-1, 1]) / 2
            rho = torus.R + torus.r * np.cos(v)
            along = np.stack([2 * rho**2 * du, 2 * torus.r**2 * dv], -1)
            gradient = along[:-1] - along[1:]
            pull = -rho * torus.r * np.sin(v) * du**2
            gradient[:, 1] += pull[:-1] + pull[1:]
            return pieces * ((rho * du) ** 2 + (torus.r * dv) ** 2).sum(), pieces * gradient.ravel()

        for bend in (-1, 1):
            guess = (np.sin(math.pi * share) * [0, bend])[1:-1].ravel()
            lengths.append(minimize(energy, guess, jac=True, method="L-BFGS-B").fun ** 0.5)
    return min(lengths)


@pytest.mark.parametrize(("R", "r"), [(1, 0.4), (1, 0.85), (6, 0.5)])
def test_ring_distance_is_within_half_a_percent(R, r):
    torus = rl.RingTorus(R, r)
    x, y = torus.domain.uniform(60, dtype=torch.float64).view(2, 30, 2)
    # Some pairs lie on the cut locus, where the distance has a kink.
    y[:5, 1], y[5:10, 1] = -x[:5, 1], torus.projx(x[5:10, 1] + math.pi)
    truth = [shortest_polyline(torus, a.numpy(), b.numpy()) for a, b in zip(x, y, strict=True)]
    assert torus.dist(x, y).tolist() == pytest.approx(truth, rel=0.005)

    x = torus.domain.uniform(1000, dtype=torch.float64)
    lengths = torch.logspace(-6, 0, 1000).double() * math.pi * min(r, R - r)
    headings = torus.tangent(x, torch.nn.functional.normalize(torch.randn_like(x), dim=-1))
    assert_close(
        torus.dist(x, torus.expmap(x, lengths[:, None] * headings)), lengths, rtol=0.005, atol=0
    )


def test_a_torus_without_a_hole_is_refused():
    with pytest.raises(rl.InputError, match=r"R > r.*manifold\.r=0\.4"):
        rl.RingTorus(1, 1)


def test_sphere_christoffel_symbols_are_those_of_59():
    atlas = rl.Sphere().atlas
    q = atlas.grid((5, 4))
    assert_close(
        atlas.geometry(q, FIRST).christoffel, atlas.domain_christoffel(q), atol=1e-6, rtol=0
    )


def test_laplacian_has_legendre_eigenfunctions():
    atlas = rl.Sphere().atlas
    q = atlas.grid((7, 6))

    def second_legendre(q):
        return 3 * (atlas.point(q, FIRST) @ q.new_tensor([0.6, 0, 0.8])) ** 2 - 1

    found = laplacian(second_legendre, q, atlas.geometry(q, FIRST))
    assert_close(found, -6 * second_legendre(q), atol=1e-5, rtol=0)


def test_a_sheared_chart_gives_the_same_surface(sheared):
    x, y = sheared.uniform(400, dtype=torch.float64).view(2, 200, 2)
    shear = x.new_tensor([[1, 0], [1, 1]])
    assert sheared.volume == pytest.approx(TORUS.volume, rel=1e-3)
    assert_close(sheared.dist(x, y), TORUS.dist(x @ shear, y @ shear), rtol=0.1, atol=0)
    v = 0.4 * sheared.tangent(x, torch.randn(200, 3).double())
    assert TORUS.dist(sheared.expmap(x, v) @ shear, TORUS.expmap(x @ shear, v @ shear)).max() < 2e-3
    found = laplacian(lambda q: q[..., 1].cos(), x, sheared.atlas.geometry(x, FIRST))
    cos, sin = x[:, 1].cos(), x[:, 1].sin()
    assert_close(found, -cos / 0.16 + sin**2 / (0.4 * (1 + 0.4 * cos)), atol=0.02, rtol=0)


@pytest.mark.parametrize("solver", ["geodesic_walk", "chart_euler", "frame_bundle"])
def test_noise_is_isotropic_where_the_metric_is_not_diagonal(sheared, solver):
    x = torch.tensor([0.3, 1.0]).double().expand(20_000, 2)
    moves = rl.simulate(sheared, x, time=1e-4, steps=1, solver=solver, seed=0).end - x
    cometric = sheared.atlas.geometry(x[0], FIRST).cometric
    assert_close(moves.T.cov() / 1e-4, cometric, rtol=0.04, atol=0)


def test_ellipsoid_area_and_meridian():
    ellipsoid = manifold_named("surface")
    assert ellipsoid.volume == pytest.approx(6.6413, rel=1e-3)
    north, south = ellipsoid.from_coordinates([[0.0, 0.0], [math.pi, 0.0]])
    # Half the perimeter of the ellipse with semi-axes 0.7 and 0.5.
    assert ellipsoid.dist(north, south) == pytest.approx(1.8981, rel=0.02)


@pytest.mark.parametrize(
    ("embedding", "domain", "message"),
    [
        (lambda u, v: (u, v, u * v), "torus", "not a smooth closed surface"),
        (ring, "sphere", "not a smooth closed surface"),
        (lambda u, v: (u, v), "torus", "return x, y, z"),
        (ring, "disc", "Unknown domain"),
    ],
)
def test_bad_surfaces_are_refused(embedding, domain, message):
    with pytest.raises(rl.InputError, match=message):
        rl.ParametricSurface.from_function(embedding, domain)


def test_a_large_cloud_s_cost_against_itself_is_that_of_each_pair():
    torus = rl.RingTorus()
    x = torus.uniform(400)
    assert_close(torus.cost(x, x), torus.dist(x[:, None], x[None]).square() / 2)
