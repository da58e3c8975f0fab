"""Synthetic targets, named sets, downloads and splits."""

import hashlib
import math
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import rnsde_lightning as rl
from datamodules.download import Source
from experiments.build import build_data, compose_settings
from tests.support import INPUTS, approx, needs_data, quadrature


def data_for(*overrides):
    return build_data(compose_settings(*overrides))


@pytest.mark.parametrize(
    ("manifold", "name"),
    [("sphere", "four_modes"), ("sphere", "checkerboard")]
    + [("flat_torus", f"torus_{name}") for name in ("unimodal", "multimodal", "correlated")],
)
def test_known_densities_have_mass_one_and_match_their_samples(manifold, name):
    data = data_for(f"+manifold={manifold}", f"data={name}", "data.size=50000")
    x, areas = quadrature(data.manifold, 300_000)
    masses = areas * data.true_log_prob(x).exp()
    assert masses.sum() == pytest.approx(1, abs=0.01)
    drawn = data.observations.points
    assert -data.true_log_prob(drawn).mean() == approx(
        -torch.xlogy(masses, masses / areas).sum(), abs=0.02
    )
    assert_close(
        data.manifold.embed(drawn).mean(0), masses @ data.manifold.embed(x), atol=0.015, rtol=0
    )


def test_reference_values_of_the_targets():
    modes = data_for()
    centre = modes.centres[0]
    t = math.pi / 2 + 0.7
    assert centre.tolist() == pytest.approx(
        [math.sin(t) * math.cos(1.5), math.sin(t) * math.sin(1.5), math.cos(t)]
    )
    assert (10 * modes.centres @ centre).logsumexp(0) - modes.true_log_prob(
        centre
    ) == pytest.approx(10.92159)
    board = data_for("data=checkerboard")
    assert -board.true_log_prob(board.observations.points).mean() == pytest.approx(1.604, abs=0.015)


def test_helix_points_lie_sigma_from_two_strands():
    data = data_for("+manifold=torus", "data.size=500")
    u = torch.linspace(-math.pi, math.pi, 4000).double().repeat(2)
    strands = torch.stack([u, 5 * u + math.pi * (torch.arange(8000) >= 4000)], -1)
    gaps = torch.cdist(
        data.manifold.embed(data.observations.points), data.manifold.embed(strands)
    ).amin(1)
    assert gaps.square().mean().sqrt() == pytest.approx(0.03, rel=0.12)


@pytest.mark.parametrize("name", ["wrapped_normals", "two_moons", "spiral", "modes"])
def test_other_targets_are_seeded_points_of_the_sphere(name):
    first, again, other = (
        data_for(f"data={name}", "data.size=100", f"seed={seed}").observations.points
        for seed in (0, 0, 1)
    )
    assert_close(first.norm(dim=-1), torch.ones(100).double())
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    ("overrides", "rows"),
    [
        pytest.param(overrides.split(), rows, marks=needs_data(file), id=file)
        for overrides, file, rows in [
            ("data=volcano", "volerup.csv", 827),
            ("data=earthquake", "quakes_all.csv", 6120),
            ("data=flood", "flood.csv", 4875),
            ("data=fire", "fire.csv", 12_809),
            ("data=hurricane_snapshots", "atlantic_storms.csv", 49_085),
            ("+manifold=flat_torus data=rna", "rna.tsv", 9478),
            ("+manifold=flat_torus data=protein", "rota8000-his.csv", 29_837),
            ("+manifold=flat_torus data=protein data.residue=cys", "rota8000-cys.csv", 16_767),
            ("+manifold=flat_torus data=protein data.residue=cispro", "rota8000-cispro.csv", 2780),
        ]
    ],
)
def test_named_sets_are_read_whole(overrides, rows):
    report = data_for(*overrides).describe()
    assert report["rows_read"] == rows
    assert set(report["dropped"]) <= {"between_snapshots"}


def places(populations):
    return {
        tuple(point) for cloud in populations.points for point in cloud.round(decimals=5).tolist()
    }


def test_equal_points_stay_on_one_side_unless_asked(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"lat": rng.uniform(-80, 80, 200).round(2), "lon": rng.uniform(-180, 0, 200).round(2)}
    )
    pd.concat([frame, frame.assign(lon=frame.lon + 360), frame]).to_csv(tmp_path / "a.csv")
    train, val, test, _ = data_for("data=points", f"data.path={tmp_path}/a.csv").split
    assert (len(train), len(val), len(test)) == (480, 60, 60)
    assert not places(train) & (places(val) | places(test))
    train, _, test, _ = data_for(
        "data=points", f"data.path={tmp_path}/a.csv", "data.split=random"
    ).split
    assert places(train) & places(test)


def test_tracks_stay_on_one_side_and_a_held_out_snapshot_on_none(tmp_path):
    rows = [(track, day, track / 2, 10.0 * day) for track in range(50) for day in range(4)]
    pd.DataFrame(rows, columns=["track", "day", "lat", "lon"]).to_csv(
        tmp_path / "a.csv", index=False
    )
    overrides = "data=snapshots", f"data.path={tmp_path}/a.csv"
    train, _, test, held_out = data_for(*overrides, "data.hold_out=2").split
    assert (train.times, held_out.times, len(held_out)) == ((0, 1, 3), (2,), 50)
    heights = [set(torch.cat(part.points)[:, 2].tolist()) for part in (train, test)]
    assert len(heights[1]) == 5
    assert not heights[0] & heights[1]
    assert data_for(*overrides, "data.bins=2").split.train.times == (0.75, 2.25)
    with pytest.raises(rl.InputError, match="interior"):
        _ = data_for(*overrides, "data.hold_out=3").split


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Makes sources on a loopback server, with an empty data folder."""
    monkeypatch.setenv("RNSDE_DATA", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=INPUTS))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    digest = hashlib.sha256((INPUTS / "points_clean.csv").read_bytes()).hexdigest()
    yield lambda file: Source(f"http://127.0.0.1:{server.server_port}", file, {file: digest})
    server.shutdown()
    server.server_close()


def test_a_download_is_checked_and_cached(source, tmp_path):
    path = source("points_clean.csv").fetch(rl.Sphere())
    assert path.read_bytes() == (INPUTS / "points_clean.csv").read_bytes()
    path.rename(tmp_path / "only_cached.csv")
    assert source("only_cached.csv").fetch(rl.Sphere()).is_file()


@pytest.mark.parametrize(
    ("file", "cause"), [("points_swapped.csv", "checksum"), ("absent.csv", "HTTPError")]
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(source, tmp_path, file, cause):
    with pytest.raises(rl.InputError, match=f"{cause}.*by hand"):
        source(file).fetch(rl.Sphere())
    assert not list(tmp_path.iterdir())


def test_a_user_s_file_of_the_same_name_is_not_replaced(source, tmp_path):
    (tmp_path / "points_clean.csv").write_text("mine")
    with pytest.raises(rl.InputError, match="not the published file"):
        source("points_clean.csv").fetch(rl.Sphere())
    assert (tmp_path / "points_clean.csv").read_text() == "mine"
