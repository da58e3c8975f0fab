"""The contract of route models, their scores, and what training must achieve."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import rnsde_lightning as rl
from experiments.build import build_data, build_model, compose_settings
from rnsde_lightning.evaluation.routes import by_lead, score_routes, summarise
from rnsde_lightning.models import RouteModel
from rnsde_lightning.models.rnsde.calibration import _upper_bound
from rnsde_lightning.routes import Tracks, Windowing
from rnsde_lightning.routes.cleaning import Cleaning
from rnsde_lightning.routes.windows import WindowSizes
from tests.support import INPUTS, models_of, voyages

SPHERE = rl.Sphere()
WINDOWS = {"window": 16, "observed": 8, "known_every": 5, "progress_bar": False}
SMALL = {"members": 2, "width": 48}
HOUR = pd.Timedelta(hours=1)
SHIPS = voyages(tracks=60, fixes=40)
UNSEEN = voyages(tracks=3, fixes=16, seed=1)


@cache
def trained(name="rnsde", steps=30):
    settings = compose_settings("data=lanes", f"model={name}")
    sizes = SMALL | {"trees": 20}
    settings["model"] |= {key: sizes[key] for key in sizes.keys() & settings["model"].keys()}
    model = build_model(settings, SPHERE)
    return rl.fit_routes(
        SHIPS, SPHERE, steps=steps, model=model, domain="anywhere", **WINDOWS
    ).cpu()


@pytest.fixture(params=models_of(RouteModel))
def model(request):
    return trained(request.param)


def rows(*positions):
    return UNSEEN[np.isin(UNSEEN.index % 16, positions)]


def points(table):
    return SPHERE.from_coordinates(table[["lat", "lon"]].to_numpy())


def as_tracks(table, **windowing):
    times = torch.tensor((table["time"] - table["time"].min()).dt.total_seconds().to_numpy())
    segments = torch.tensor(pd.factorize(table["track"])[0])
    return Tracks(SPHERE, points(table), times, segments, WindowSizes(**windowing), True)


KNOWN, AT = rows(0, 1, 2, 3, 8), rows(12, 5, 8, 10)[::-1]


def test_predict_answers_each_asked_row_in_order_and_gives_back_known_fixes(model):
    found = model.predict(KNOWN, AT, samples=3)
    assert list(found) == ["track", "time", "sample", "lat", "lon", "kind"]
    assert found["sample"].tolist() == [0, 1, 2] * len(AT)
    expected = AT.loc[AT.index.repeat(3)].reset_index(drop=True)
    pd.testing.assert_frame_equal(found[["track", "time"]], expected[["track", "time"]])
    misses = 6371 * SPHERE.dist(points(found), points(expected))
    assert misses[(expected["time"] == KNOWN["time"].max()).to_numpy().copy()].max() < 1e-6
    assert misses.median() < 100


def test_a_saved_model_predicts_the_same(model, tmp_path):
    model.save(tmp_path / "model.ckpt")
    assert rl.load(tmp_path, "cpu").predict(KNOWN, AT).equals(model.predict(KNOWN, AT))


def test_hidden_positions_do_not_reach_a_model(model):
    tracks = as_tracks(UNSEEN, window=16, observed=8, known_every=5)
    for cut in (lambda t: t.forecasts(t.windows), lambda t: t.gaps(t.windows)[0]):
        examples, changed = cut(tracks), tracks.rows(torch.arange(len(tracks)))
        changed.points[examples.rows] = SPHERE.uniform(1).double()
        first, second = (
            model.sample_legs(legs, 4, torch.Generator().manual_seed(0))
            for legs in (examples.legs, cut(changed).legs)
        )
        assert torch.equal(first, second)
    assert model.predict(KNOWN, AT.assign(lat=0.0)).equals(model.predict(KNOWN, AT))


def test_a_track_has_the_same_law_alone_and_in_a_ragged_batch(model):
    ragged = pd.concat([KNOWN[:5], rows(0)[1:2], rows(*range(12))[24:]])
    at = pd.concat([rows(6, 12)[:2], rows(1, 2, 3, 4, 5)[5:10], rows(13)[2:]])
    alone = model.predict(KNOWN[:5], at[:2], samples=4000, seed=1)
    crowded = model.predict(ragged, at, samples=4000, seed=2)[:8000]
    first, second = (table.groupby("time")[["lat", "lon"]] for table in (alone, crowded))
    slack = first.std().to_numpy() * 0.1 + 1e-4
    assert (abs(first.mean() - second.mean()).to_numpy() < slack).all()
    assert (abs(first.std() - second.std()).to_numpy() < slack).all()


def test_the_clock_s_origin_and_unit_change_nothing():
    def run(clock):
        fixes, known, at = (t.assign(time=clock(t["time"])) for t in (SHIPS, KNOWN, AT))
        model = rl.fit_routes(fixes, SPHERE, steps=10, **SMALL, **WINDOWS)
        return points(model.predict(known, at, samples=5))

    expected = run(lambda time: time)
    for clock in (
        lambda time: time - pd.Timedelta(days=90_000.3),
        lambda time: (time - pd.Timestamp("2020-01-01")) / pd.Timedelta(days=1),
        lambda time: time.dt.as_unit("ms").astype("int64"),
    ):
        assert_close(run(clock), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", ["rnsde", "geodesic"])
def test_halfway_across_the_antimeridian_is_180(name):
    times = pd.Timestamp("2024-01-01") + HOUR * np.array([0, 6, 3])
    known = pd.DataFrame({"track": 1, "time": times[:2], "lat": 0.0, "lon": [179.5, -179.5]})
    found = trained(name).predict(known, pd.DataFrame({"track": 1, "time": times[2:]}), 200)
    assert (found["lon"] % 360).mean() == pytest.approx(
        180, abs=1e-3 if name == "geodesic" else 0.1
    )


@pytest.mark.parametrize("solver", ["geodesic_walk", "chart_euler", "frame_bundle"])
def test_paths_are_continuous_and_meet_the_fixes_on_both_sides_of_a_gap(solver):
    model = rl.fit_routes(SHIPS, SPHERE, steps=5, solver=solver, **SMALL, **WINDOWS)
    known = rows(0, 9)[:2]
    times = known["time"].min() + HOUR * np.linspace(0, 9, 901)
    found = model.predict(known, pd.DataFrame({"track": "ship 000", "time": times}), samples=20)
    paths = points(found).view(901, 20, 3)
    assert 6371 * SPHERE.dist(paths[1:], paths[:-1]).max() < 2
    assert 6371 * SPHERE.dist(paths[450, 0], paths[450]).max() > 2


def test_polar_tracks_are_learned_and_their_spread_is_calibrated():
    ships, unseen = (voyages(count, 40, (90.0, 0.0), seed=count) for count in (300, 60))
    model = rl.fit_routes(ships, SPHERE, steps=400, domain="anywhere", **SMALL, **WINDOWS)
    geodesic = rl.fit_routes(ships, SPHERE, model=rl.Geodesic(SPHERE), **WINDOWS)
    test = as_tracks(unseen, window=16, observed=8, known_every=5)
    ours, theirs = (summarise(score_routes(each, test, 200)) for each in (model, geodesic))
    for job in ("forecast", "reconstruct"):
        assert ours[f"test/{job}/energy_km"] < 0.85 * theirs[f"test/{job}/energy_km"]
        assert ours[f"test/{job}/coverage90"] == pytest.approx(0.9, abs=0.07)
    # Far from all the training tracks, it goes by the motion alone.
    elsewhere = as_tracks(voyages(60, 40, (-20.0, 70.0)), window=16, observed=8, known_every=5)
    error = summarise(score_routes(model, elsewhere, 200))["test/forecast/error_km"]
    assert error < 1.3 * ours["test/forecast/error_km"]


def test_the_paper_s_objective_narrows_the_spread():
    proper, paper = (
        trained(name, 150).predict(KNOWN, rows(14)).groupby("track")["lat"].std().mean()
        for name in ("rnsde", "rnsde_paper")
    )
    assert paper < 0.7 * proper


def test_angles_that_wind_round_a_flat_torus_are_followed():
    torus, times = rl.FlatTorus(), np.arange(40)
    phases = np.random.default_rng(0).uniform(0, math.tau, (30, 1, 2))
    angles = torus.to_coordinates((phases + times[:, None] * [0.5, -0.2]) % math.tau).flatten(0, 1)
    table = pd.DataFrame(angles.numpy(), columns=torus.coordinate_names)
    table = table.assign(track=np.arange(30).repeat(40), time=np.tile(times, 30))
    model = rl.fit_routes(table[40:], torus, steps=100, **WINDOWS)
    found = model.predict(table[:8], table[15:16], samples=50)
    assert torus.dist(found[["angle1", "angle2"]].to_numpy(), angles[15]).median() < 0.3


class Scattered(RouteModel):
    """One degree north of the start, and Gaussian with the standard deviation `sigma`."""

    sigma = 0.0

    def _sample(self, legs, samples, generator):
        shape = (*legs.asked.shape, samples, 3)
        moved = SPHERE.to_coordinates(legs.start) + torch.tensor([1.0, 0.0])
        x = SPHERE.from_coordinates(moved)[:, None, None].expand(shape)
        return SPHERE.expmap(x, self.sigma * SPHERE.tangent(x, torch.randn(shape)))


def test_scores_against_known_answers():
    model, sizes = Scattered(SPHERE), {"window": 4, "observed": 2, "known_every": 3}
    model.build(model.measure(as_tracks(UNSEEN, **sizes)))
    still = voyages(300, 4).assign(lat=0.0, lon=0.0)
    scores = summarise(score_routes(model, as_tracks(still, **sizes)))
    for job in ("forecast", "reconstruct"):
        assert scores[f"test/{job}/error_km"] == pytest.approx(111.2, abs=0.01)
        assert scores[f"test/{job}/energy_km"] == pytest.approx(111.2, abs=0.01)
        assert scores[f"test/{job}/mge"] == pytest.approx(math.radians(1) ** 2 / 2, rel=1e-4)
        assert scores[f"test/{job}/coverage90"] == 0
    # The truth now has the model's own law, for which E d = σ√π between two draws.
    model.sigma, is_hidden = math.radians(0.1), still.index % 4 >= 2
    still.loc[is_hidden, ["lat", "lon"]] = np.random.default_rng(0).normal([1, 0], 0.1, (600, 2))
    fixes = score_routes(model, as_tracks(still, **sizes))
    scores = summarise(fixes)
    assert scores["test/forecast/energy_km"] == pytest.approx(11.12 * math.pi**0.5 / 2, rel=0.05)
    assert scores["test/forecast/coverage90"] == pytest.approx(0.9, abs=0.04)
    assert by_lead(fixes)["lead"].tolist() == [3600, 7200] * 2


def test_the_standard_error_is_over_tracks_and_a_track_weighs_as_its_windows():
    model, sizes = Scattered(SPHERE), {"window": 4, "observed": 2, "known_every": 3}
    model.build(model.measure(as_tracks(UNSEEN, **sizes)))
    # Ships that steam south miss by the model's one degree, plus 1.5 hours of their own way.
    speeds = np.linspace(0.5, 1, 12)
    ships = voyages(12, 24).assign(lat=-np.outer(speeds, range(24)).flatten(), lon=0.0)
    errors = 111.195 * (1 + 1.5 * speeds)
    for most in (3, 600):
        scores = summarise(score_routes(model, as_tracks(ships, **sizes), most))
        assert scores["test/tracks"] == 12
        assert scores["test/forecast/error_km"] == pytest.approx(errors.mean(), rel=1e-4)
        expected = errors.std(ddof=1) / 12**0.5
        assert scores["test/forecast/error_km_se"] == pytest.approx(expected, rel=1e-3)
    alone = summarise(score_routes(model, as_tracks(ships[:24], **sizes)))
    assert not [key for key in alone if key.endswith("_se")]


def test_one_long_track_trains():
    table = pd.read_csv(INPUTS / "tracks" / "one_long_track.csv")
    table = table.rename(columns={"t": "time"}).assign(track="a")
    model = rl.fit_routes(table, SPHERE, steps=20, progress_bar=False)
    found = model.predict(table[:100], table[102:103])
    assert SPHERE.dist(points(found), points(table[102:103])).mean() < 3 * model.scales.pace


def test_a_checkpoint_knows_its_windows_and_cleaning(tmp_path):
    settings = {"every": "2h", "max_gap": "1D", "max_speed": 90, **WINDOWS}
    rl.fit_routes(SHIPS, SPHERE, model=rl.Geodesic(SPHERE), **settings).save(tmp_path / "a.ckpt")
    scales = rl.load(tmp_path / "a.ckpt").scales
    assert (scales.windowing, scales.cleaning) == (Windowing(16, 8, 5), Cleaning(7200, 86_400, 90))
    assert 6371 * 3600 * scales.pace / scales.interval == pytest.approx(20, rel=0.1)


def test_a_single_fix_gets_paths_that_spread_from_it():
    found = trained(steps=150).predict(KNOWN[:1], rows(1, 8)[:2], samples=200)
    near, far = 6371 * SPHERE.dist(points(found), points(KNOWN[:1])).view(2, -1).mean(1)
    assert 5 < near < 40
    assert 3 * near < far < 300


@pytest.mark.parametrize(
    ("known", "at", "message"),
    [
        (KNOWN, AT.assign(time=AT["time"] + 1000 * HOUR), "further ahead than the 12 hours"),
        (KNOWN, AT.assign(time=AT["time"] - 1000 * HOUR), "before its first known fix"),
        (
            pd.concat([KNOWN, KNOWN.assign(time=KNOWN["time"] + 99 * HOUR)]),
            rows(10),
            "in a gap longer",
        ),
        (KNOWN, AT.assign(track="other"), "'other'.*no known fix"),
        (KNOWN.drop(columns="lon"), AT, "columns track, time, lat, lon"),
        (KNOWN.assign(lat=math.nan), AT, "missing values"),
        (KNOWN.assign(lat=95.0), AT, "exceed 90"),
        (KNOWN, AT.assign(time="03/04/2024"), "must be datetimes"),
    ],
)
def test_predict_refuses_what_it_cannot_answer(known, at, message):
    with pytest.raises(rl.InputError, match=message):
        trained().predict(known, at)


def test_nothing_asked_is_an_empty_table():
    assert trained().predict(KNOWN, AT[:0]).shape == (0, 6)


@pytest.mark.parametrize("manifold", ["sphere", "flat_torus"])
def test_synthetic_lanes_are_clean(manifold):
    report = build_data(compose_settings(f"+manifold={manifold}", "data=lanes")).describe()
    assert (report["segments"], report["dropped"], report["windows"]) == (400, {}, 400 * 33)


@pytest.mark.parametrize(("spread", "is_given_up"), [(0.0, True), (1.0, False)])
def test_positions_are_given_up_only_for_a_gain_that_most_tracks_share(spread, is_given_up):
    gains = (0.1 + spread * torch.tensor([1.0, -1.0]).repeat(4)).repeat_interleave(50)
    assert (_upper_bound(-gains) < 0) == is_given_up


def test_trees_see_the_true_lead_of_each_asked_time():
    """These ships sail for 12 hours and then stop, and report at uneven times."""
    times = np.random.default_rng(0).uniform(0.2, 1.8, (300, 24)).cumsum(1)
    ships = pd.DataFrame({"track": np.arange(300).repeat(24), "time": times.flatten(), "lat": 0.0})
    ships["lon"] = 0.1 * ships["time"].clip(upper=12)
    trees = rl.BoostedTrees(SPHERE, trees=60)
    trees = rl.fit_routes(ships, SPHERE, model=trees, window=20, observed=4, progress_bar=False)
    found = trees.predict(ships[:4], pd.DataFrame({"track": 0, "time": [8, 14, 20]}), samples=1)
    assert found["lon"].tolist() == pytest.approx([0.8, 1.2, 1.2], abs=0.06)
