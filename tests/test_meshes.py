"""Meshes: known answers, and files as they really come."""

import math

import numpy as np
import pytest
import torch
import trimesh
from torch.testing import assert_close

import rnsde_lightning as rl
from rnsde_lightning.plots.manifolds.mesh import export_density
from rnsde_lightning.reading import read_points

CUBE = """# quads, with texture indices
mtllib absent.mtl
v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nv 0 0 1\nv 1 0 1\nv 1 1 1\nv 0 1 1\nv 9 9 9\nv 1 1 1
vt 0 0\nvt 1 1
usemtl a
f 1/1 4/2 3/1 2/2\nf 5/1 6/2 10/1 8/2\nf 1/1 2/1 6/1 5/1
usemtl b
f 2/2 3/2 7/2 6/2\nf 3/1 4/1 8/1 7/1\nf 8/1 5/1 1/1 4/1\nf 1/1 1/1 2/1
"""
SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.0]]), np.array([[0, 1, 2], [0, 2, 3]])


@pytest.fixture(scope="module")
def ball():
    sphere = trimesh.creation.icosphere(5)
    return rl.Mesh.from_arrays(sphere.vertices, sphere.faces)


def test_a_fine_icosphere_has_the_sphere_s_moments_spectrum_and_distances(ball):
    x, y = ball.uniform(60_000), ball.uniform(5000)
    cos = (rl.simulate(ball, x, time=0.3, steps=20, seed=0).end * x)[:, :3].sum(-1)
    assert cos.mean() == pytest.approx(math.exp(-0.3), rel=0.02)
    assert (1.5 * cos**2 - 0.5).mean() == pytest.approx(math.exp(-0.9), rel=0.02)
    assert ball.rates[:8].tolist() == pytest.approx([2] * 3 + [6] * 5, rel=0.01)
    sphere = rl.Sphere()
    exact = sphere.dist(sphere.projx(x[:5000, :3]), sphere.projx(y[:, :3]))
    errors = (ball.dist(x[:5000], y) / exact - 1).abs()
    assert errors.mean() < 0.01
    assert errors.quantile(0.97) < 0.02


def test_a_cube_with_quads_seams_and_spare_parts_is_a_cube(tmp_path):
    (tmp_path / "cube.OBJ").write_text(CUBE)
    cube = rl.Mesh.from_file(tmp_path / "cube.OBJ")
    assert cube.volume == pytest.approx(6)
    x = cube.from_coordinates([[0.31, 0.42, 1.001]])
    end, arrival = cube.flow(x, x.new_tensor([[2.0, 0, 0, 0]]))
    assert_close(cube.to_coordinates(end), x.new_tensor([[0.69, 0.42, 0]]))
    assert_close(arrival, x.new_tensor([[-2.0, 0, 0, 0]]))
    assert cube.dist(x, cube.from_coordinates([[1, 0.42, 0.5]])) == pytest.approx(1.19, rel=0.03)
    starts = cube.vertex_points[:200]
    ends = cube.to_coordinates(rl.simulate(cube, starts, steps=5, seed=0).end)
    assert_close((ends - 0.5).abs().amax(-1), torch.full((200,), 0.5).double())


@pytest.mark.parametrize("kind", ["obj", "ply", "stl", "off"])
def test_every_format_gives_the_same_surface(kind, tmp_path):
    trimesh.creation.box((1, 2, 3)).export(tmp_path / f"box.{kind}")
    assert rl.Mesh.from_file(tmp_path / f"box.{kind}").volume == pytest.approx(22)


def test_paths_reflect_at_a_boundary_and_cross_faces_of_no_area():
    # The diagonal has a vertex on one side only, and a face of no area closes the crack.
    vertices = np.vstack([SQUARE[0], [0.5, 0.5, 0]])
    square = rl.Mesh.from_arrays(vertices, [[0, 1, 2], [0, 2, 4], [0, 4, 3], [3, 2, 4]])
    x = square.uniform(2000, dtype=torch.float64)
    v = square.tangent(x, torch.randn(2000, 3).double())
    folded = 1 - (1 - (x + v)[:, :2] % 2).abs()
    assert_close(square.expmap(x, v)[:, :2], folded, atol=1e-4, rtol=0)
    # Slivers stiffen the finite elements a little.
    assert square.rates[:2].tolist() == pytest.approx([math.pi**2] * 2, rel=0.05)


def test_the_gradient_of_a_walk_is_that_of_differences(ball):
    x = ball.uniform(50, dtype=torch.float64)
    raw, nudge = torch.randn(2, 50, 3).double()
    end = lambda raw: ball.flow(x, ball.tangent(x, raw))[0][:, :3].sum(-1)  # noqa: E731
    (slope,) = torch.autograd.grad(end(raw.requires_grad_()).sum(), raw)
    assert_close(
        (slope * nudge).sum(-1), (end(raw + 1e-8 * nudge) - end(raw)) / 1e-8, atol=1e-5, rtol=0
    )


def test_units_and_origin_do_not_matter(monkeypatch):
    monkeypatch.setattr("rnsde_lightning.objectives.noising._BANK_SIZE", 1200)

    def learned(scale, shift):
        box = trimesh.creation.box((1, 2, 3))
        mesh = rl.Mesh.from_arrays(box.vertices * scale + shift, box.faces)
        patch = np.random.default_rng(0).normal(0, [0, 0.15, 0.3], (600, 3)) + [0.5, 0, 0]  # noqa: RUF005
        model = rl.fit(patch * scale + shift, mesh, steps=100, warm_start=1.0, progress_bar=False)
        samples = (mesh.to_coordinates(model.sample(500, seed=0).cpu()) - shift) / scale
        assert ((samples.abs() - torch.tensor([0.5, 1, 1.5])).amax(-1).abs() < 1e-5).all()
        return model.log_prob(patch[:200] * scale + shift, paths=8).mean() + 2 * math.log(scale)

    small = float(learned(1, 0))
    assert small > -0.3
    assert learned(1000, 5e6) == pytest.approx(small, abs=0.15)


def test_what_is_no_surface_is_refused_with_a_count_and_a_remedy(tmp_path):
    vertices, faces = SQUARE
    with pytest.raises(rl.InputError, match=r"1 edges .* more than two faces"):
        rl.Mesh.from_arrays(np.vstack([vertices, [0, 0, 1]]), [*faces, [0, 2, 4]])
    two = np.vstack([vertices, 2 * vertices + 5]), np.vstack([faces, faces + 4])
    with pytest.raises(rl.InputError, match=r"2 parts .* 80% .* manifold.largest_part=true"):
        rl.Mesh.from_arrays(*two)
    assert rl.Mesh.from_arrays(*two, largest_part=True).volume == pytest.approx(4)
    (tmp_path / "a.ply").write_text("ply\nnonsense")
    with pytest.raises(rl.InputError, match="Cannot read"):
        rl.Mesh.from_file(tmp_path / "a.ply")


def test_points_near_the_surface_are_projected_and_far_ones_counted(tmp_path):
    square, path = rl.Mesh.from_arrays(*SQUARE), tmp_path / "points.csv"
    path.write_text("id;Z;X;Y\n" + "7;0,01;0,25;0,5\n" * 19 + "8;3;0;0\n")
    found = read_points(path, square)
    assert found.report["dropped"] == {"out_of_range": 1}
    assert square.to_coordinates(found.points[0]).tolist() == pytest.approx([0.25, 0.5, 0])
    path.write_text("x,y,z\n" + "250,500,0\n" * 5)
    with pytest.raises(rl.InputError, match=r"5 of 5 points lie more than .* manifold.reach"):
        read_points(path, square)


def test_precomputation_is_cached_and_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("RNSDE_CACHE", str(tmp_path))
    first = rl.Mesh.from_arrays(*SQUARE)
    (path,) = tmp_path.rglob("*.npz")
    path.write_bytes(path.read_bytes()[:100])
    assert_close(rl.Mesh.from_arrays(*SQUARE).rates, first.rates)
    monkeypatch.setattr("rnsde_lightning.manifolds.mesh.manifold.slowest_modes", None)
    assert_close(rl.Mesh.from_arrays(*SQUARE).rates, first.rates)


def test_an_exported_density_stands_on_its_vertices(ball, tmp_path):
    export_density(ball, ball.vertices[:, 2].exp().numpy(), tmp_path / "density.ply")
    saved = trimesh.load_mesh(tmp_path / "density.ply", process=False).metadata["_ply_raw"][
        "vertex"
    ]["data"]
    assert saved["density"] == pytest.approx(np.exp(saved["z"]), rel=1e-5)
