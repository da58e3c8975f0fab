"""Rotations, products and geoopt's manifolds."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import rnsde_lightning as rl
from experiments.build import build_data, compose_settings
from rnsde_lightning.manifolds.adapter import _exponential
from rnsde_lightning.reading import read_points
from tests.support import cloud

SO3 = rl.SO3()
TURNS = Rotation.random(30, 0)


def read(table, tmp_path, manifold=SO3, unit=None, **columns):
    pd.DataFrame(table).round(5).to_csv(tmp_path / "a.csv", index=False)
    return read_points(tmp_path / "a.csv", manifold, columns=columns, unit=unit).points


def test_brownian_motion_has_the_heat_kernel_s_characters():
    """E χ_l = (2l + 1) exp(−l(l + 1) t/2), with χ_l = sin((l + ½) θ) / sin(θ/2)."""
    x = SO3.uniform(1, dtype=torch.float64).expand(100_000, -1)
    angle = SO3.dist(rl.simulate(SO3, x, time=0.4, steps=40, seed=0).end, x)
    for order in (1, 2, 3):
        character = (((order + 0.5) * angle).sin() / (angle / 2).sin()).mean()
        expected = (2 * order + 1) * math.exp(-order * (order + 1) * 0.2)
        assert character == pytest.approx(expected, rel=0.02)


def test_q_and_minus_q_are_one_rotation():
    x = SO3.from_matrices(TURNS.as_matrix())
    assert_close(SO3.to_matrices(-x).numpy(), TURNS.as_matrix())
    assert_close(SO3.dist(-x[1:], x[0]).numpy(), (TURNS[0].inv() * TURNS[1:]).magnitude())
    data = cloud(SO3, 500, 0.3)
    model = rl.fit(data, SO3, steps=30, width=32, progress_bar=False)
    assert_close(model.log_prob(-data[:10]), model.log_prob(data[:10]), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("names", "values", "columns"),
    [
        ("qx qy qz qw", TURNS.as_quat(), {}),
        ("x y z w", -TURNS.as_quat(), {}),
        ("a b c d", TURNS.as_quat(), {"rotation": "xyzw"}),
        ("r11 r21 r31 r12 r22 r32 r13 r23 r33", TURNS.inv().as_matrix().reshape(-1, 9), {}),
        ("a b c d e f g h i", TURNS.as_matrix().reshape(-1, 9), {}),
        ("Roll Pitch Yaw", TURNS.as_euler("xyz", degrees=True), {}),
        ("a b c", TURNS.as_euler("ZXZ"), {"rotation": "ZXZ"}),
    ],
)
def test_rotations_are_read_in_each_form(names, values, columns, tmp_path):
    found = read(dict(zip(names.split(), values.T, strict=True)), tmp_path, **columns)
    assert_close(SO3.to_matrices(found).numpy(), TURNS.as_matrix(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (TURNS.as_quat(), "rotation=xyzw"),
        (TURNS.as_euler("ZYZ"), "rotation=ZYZ"),
        (-TURNS.as_matrix().reshape(-1, 9), "out of range"),
    ],
)
def test_doubtful_rotations_are_refused(values, message, tmp_path):
    with pytest.raises(rl.InputError, match=message):
        read(dict(zip("abcdefghi", values.T, strict=False)), tmp_path)


def test_a_place_and_a_time_of_year_are_read_from_one_table(tmp_path):
    product = rl.Product([rl.Sphere(), rl.FlatTorus(1)])
    table = {"when": ["1931-04-02", "2024-10-01"], "Lat": [10, -20], "Lon": [30, 40]}
    found = product.to_coordinates(read(table, tmp_path, product, "year", angles=["when"]))
    assert found.numpy() == pytest.approx(np.array([[10, 30, 1.57], [-20, 40, -1.57]]), abs=0.02)
    with pytest.raises(rl.InputError, match=r"data\.unit=year"):
        read(table, tmp_path, product, angles=["when"])


def test_two_places_are_read_from_one_table(tmp_path):
    trips, table = rl.Product([rl.Sphere()] * 2), {"a": [1], "b": ["2 W"], "lat": [3], "lon": [4]}
    found = trips.to_coordinates(read(table, tmp_path, trips, angles=["a", "b"]))
    assert found[0].tolist() == pytest.approx([3, 4, 1, -2])


def test_unit_vectors_of_any_length_are_read_though_rounded(tmp_path):
    x = rl.Sphere(10).uniform(20).double()
    table = {f"c{index}": column for index, column in enumerate(x.T.round(decimals=2))}
    assert_close(read(table, tmp_path, rl.Sphere(10)), x, atol=0.01, rtol=0)


@pytest.mark.parametrize("override", ["+manifold=so3", "manifold.dim=4", "+manifold=product"])
def test_the_density_of_the_modes_has_mass_one(override):
    data = build_data(compose_settings(override, "data=modes", "data.sigma=0.45"))
    density = data.true_log_prob(data.manifold.uniform(100_000, dtype=torch.float64)).exp()
    assert density.mean() * data.manifold.volume == pytest.approx(1, abs=0.02)


def test_the_adapter_finds_stiefel_s_dimension_and_volume_and_refuses_other_metrics():
    # Two columns in three dimensions are a rotation, whose lengths about one axis gain √2.
    assert (rl.Stiefel(3, 2).dim, rl.Stiefel(5, 2).dim) == (3, 7)
    assert rl.Stiefel(3, 2).volume == pytest.approx(math.sqrt(2) * SO3.volume)
    sphere = rl.GeooptManifold("Sphere", [3], 4 * math.pi)
    x = sphere.uniform(5000)
    cos = (rl.simulate(sphere, x, time=0.5, steps=20, seed=0).end * x).sum(-1)
    assert cos.mean() == pytest.approx(math.exp(-0.5), abs=0.02)
    with pytest.raises(rl.InputError, match="must be compact"):
        rl.GeooptManifold("PoincareBall", [3], 1.0)


@pytest.mark.parametrize("size", [0.0, 0.1, 5.0])
def test_the_exponential_of_tiny_matrices_and_its_gradient_are_torch_s(size):
    matrices = (size * torch.randn(3, 20, 4, 4, dtype=torch.float64)).requires_grad_()
    found, expected = (
        (result := exponential(matrices), torch.autograd.grad(result.sum(), matrices))
        for exponential in (_exponential, torch.matrix_exp)
    )
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-8)
