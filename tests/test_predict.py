"""A run on tracks, and `experiments.predict`, as users run them."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_dir

import rnsde_lightning as rl
from experiments.build import compose_settings
from experiments.job import run_job
from experiments.launch import CONF, normalise
from experiments.prediction import write_prediction
from experiments.writing import guarded
from tests.support import INPUTS, ROOT, command, voyages

DENSITY = ROOT / "tests" / "checkpoints" / "format_1" / "rnsde_sphere.ckpt"
TRACKS, SPHERE = INPUTS / "tracks", rl.Sphere()
FORMULA = '=HYPERLINK("x"), $a^$'


def predict(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        write_prediction(compose("predict", [normalise(item) for item in overrides]))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ais")
    ships = voyages(tracks=30, fixes=24, start=(50.0, 180.0))
    for day, rows in ships.groupby(ships["time"].dt.hour // 12):
        rows.rename(columns={"track": "MMSI"}).to_csv(folder / f"{day}.csv.gz", index=False)
    sizes = "data.window=16", "data.observed=8", "budget.steps=40", "model.members=1"
    arguments = "+manifold=sphere", "data=tracks", "data.path=*.csv.gz", "hydra.run.dir=run"
    result = command("run", *arguments, *sizes, cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder / "run"


@pytest.fixture
def known(tmp_path):
    """Eastward across 180°, with four hours missing."""
    hours = np.array([0, 1, 2, 7, 8])
    times = pd.Timestamp("2024-03-14") + pd.to_timedelta(hours, unit="h")
    table = pd.DataFrame({"id": FORMULA, "time": times, "lat": 50.0, "lon": 179 + 0.28 * hours})
    table.to_csv(tmp_path / "known.csv", index=False)
    return f"data.path={tmp_path}/known.csv"


def test_a_run_on_tracks_leaves_its_split_scores_and_figures(run):
    metrics = json.loads((run / "metrics.json").read_text())
    for job in ("forecast", "reconstruct"):
        assert {f"test/{job}/{n}" for n in ("mge", "error_km", "energy_km", "coverage90")} < set(
            metrics
        )
    assert metrics["test/reconstruct/error_km"] < metrics["test/forecast/error_km"] < 80
    split = json.loads((run / "split.json").read_text())
    assert {part: len(names) for part, names in split.items()} == {"train": 24, "val": 3, "test": 3}
    forecast = pd.read_csv(run / "by_lead.csv").query("job == 'forecast'")
    assert forecast["error_km"].mean() == pytest.approx(metrics["test/forecast/error_km"])
    figures = {"forecast", "reconstruct", "by_lead", "learning_curves"}
    assert {path.stem for path in run.glob("figures/*.png")} == figures


def test_by_default_gaps_are_filled_and_tracks_forecast(run, known, tmp_path):
    result = command("predict", f"checkpoint={run}", known, "output=a.parquet", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    table = pd.read_parquet(tmp_path / "a.parquet")
    assert table["time"].dt.hour.unique().tolist() == list(range(2, 17))
    assert (len(table), set(table["track"])) == (1500, {FORMULA})
    assert {path.name for path in tmp_path.iterdir()} == {"known.csv", "a.parquet"}


def test_asked_times_come_from_a_file_and_names_stay_text_in_csv(run, known, tmp_path):
    at = pd.DataFrame({"Track": FORMULA, "Time": ["2024-03-14T05:30+01:00", "2024-03-14T09:10Z"]})
    at.to_csv(tmp_path / "at.csv", sep=";", index=False)
    predict(f"checkpoint={run}", known, f"at={tmp_path}/at.csv", f"output={tmp_path}/a.csv")
    table = pd.read_csv(tmp_path / "a.csv")
    assert set(table["track"]) == {"'" + FORMULA}
    assert sorted(set(table["time"])) == ["2024-03-14T04:30:00+00:00", "2024-03-14T09:10:00+00:00"]
    assert (table["lon"][:100] % 360).mean() == pytest.approx(179 + 0.28 * 4.5, abs=0.1)


def test_geojson_lines_are_cut_at_the_antimeridian(run, known, tmp_path):
    asked = "ahead=0", "step=30min", "samples=2"
    predict(f"checkpoint={run}", known, *asked, f"output={tmp_path}/a.geojson")
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert [feature["properties"]["sample"] for feature in features] == [0, 1]
    assert features[0]["properties"]["track"] == FORMULA
    west, *_, east = pieces = features[0]["geometry"]["coordinates"]
    times = features[0]["properties"]["times"]
    assert list(map(len, times)) == list(map(len, pieces))
    assert sum(map(len, times)) == 17 + 2 * (len(pieces) - 1)
    first, second = (pd.to_datetime(piece, format="ISO8601") for piece in times[:2])
    assert first[-2] < first[-1] == second[0] < second[1]
    assert (west[0], west[-1][0], east[0][0], east[-1]) == ([179, 50], 180, -180, [-178.76, 50])


def test_a_density_gives_samples_and_scores_each_row_of_a_file(tmp_path):
    predict(f"checkpoint={DENSITY}", "samples=7", f"output={tmp_path}/samples.geojson")
    features = json.loads((tmp_path / "samples.geojson").read_text())["features"]
    model = rl.load(DENSITY)
    expected = model.manifold.to_coordinates(model.sample(7, seed=0).cpu()).flip(-1).numpy()
    assert np.allclose([f["geometry"]["coordinates"] for f in features], expected, atol=1e-4)
    (tmp_path / "a.csv").write_text("site,lat,lon\n007,35.5,139.75\nb,,\nc,-33.25,-70.5\n")
    predict(f"checkpoint={DENSITY}", f"data.path={tmp_path}/a.csv", f"output={tmp_path}/b.csv")
    table = pd.read_csv(tmp_path / "b.csv", dtype={"site": str})
    assert table["site"].tolist() == ["007", "b", "c"]
    places = model.manifold.from_coordinates([[35.5, 139.75], [-33.25, -70.5]])
    assert table["log_prob"].dropna().tolist() == pytest.approx(model.log_prob(places).tolist())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ahead=30D", "further ahead than"),
        ("ahead=soon", "a duration such as"),
        ("smaples=3", "Did you mean 'samples'"),
        ("output=a.shp", r"\.csv, \.geojson, \.html, \.parquet"),
        ("output=known.csv", "exists.*overwrite=true"),
        ("overwrite=no", "true or false"),
        ("device=tpu", "device"),
        ("time=3", "does not apply"),
        (f"at={INPUTS}/tracks_noaa.csv", "'990000001'.*no known fix"),
    ],
)
def test_mistakes_write_nothing(override, message, run, known, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = (tmp_path / "known.csv").read_text()
    with pytest.raises(rl.InputError, match=message):
        predict(f"checkpoint={run}", known, "output=a.csv", override)
    assert [path.read_text() for path in tmp_path.iterdir()] == [before]


def run_in(folder, *overrides):
    run_job(compose_settings("logger=none", "figures=false", *overrides), folder)
    return folder


@pytest.fixture(scope="module")
def northbound(tmp_path_factory):
    data = "data=tracks", f"data.path={TRACKS}/ok_tracks.csv"
    return run_in(tmp_path_factory.mktemp("ok"), *data, "model=geodesic")


@pytest.fixture
def predicted(tmp_path):
    def predicted(checkpoint, path, *overrides, output="out.csv"):
        output = tmp_path / output
        predict(f"checkpoint={checkpoint}", f"data.path={path}", f"output={output}", *overrides)
        return pd.read_parquet(output) if output.suffix == ".parquet" else pd.read_csv(output)

    return predicted


def km_between(first, second):
    return 6371 * SPHERE.dist(*(SPHERE.from_coordinates(x) for x in (first, second)))


@pytest.mark.parametrize(("name", "wild"), [("thin", 0), ("two_00", 2), ("last_fix_00", 1)])
def test_fixes_at_zero_are_reported_and_do_not_move_the_forecast(
    name, wild, northbound, predicted, capsys
):
    end = predicted(northbound, TRACKS / f"{name}.csv", "ahead=32min").iloc[-1]
    assert km_between([end.lat, end.lon], [36.089851, -75.005067]) == pytest.approx(11, abs=1)
    assert (f"{wild} impossible_jump" in capsys.readouterr().err) == bool(wild)


def test_no_ship_is_sent_away_by_a_wild_first_or_last_fix(northbound, predicted):
    ends = predicted(northbound, TRACKS / "ais_wild.csv").groupby("track")[["lat", "lon"]].last()
    assert km_between(ends.to_numpy(), [[32.7, -117.2], [44.6, -124.05], [41.6, -68.7]]).max() < 2


def test_thinning_keeps_the_newest_fix(northbound, predicted):
    table = predicted(northbound, TRACKS / "thin.csv", "data.every=20min", "fill=false")
    assert table.loc[0, ["time", "lat"]].tolist() == [
        "2024-03-14T00:30:00+00:00",
        pytest.approx(36.089851),
    ]


def test_predicted_paths_can_be_given_back_as_known_fixes_or_asked_times(
    run, known, predicted, tmp_path
):
    path = known.removeprefix("data.path=")
    first = predicted(run, path, "samples=2", output="a.csv")
    assert predicted(run, path, "samples=2", f"at={tmp_path}/a.csv", output="b.csv").equals(first)
    end = predicted(run, path, "samples=20", output="c.csv").iloc[-20]
    start = predicted(run, tmp_path / "c.csv", "fill=false").iloc[0]
    assert (start.track, start.time, start.lat) == (end.track, end.time, pytest.approx(end.lat))


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_rows_are_copied_unchanged_and_the_output_can_be_scored_again(predicted, tmp_path):
    first = predicted(DENSITY, TRACKS / "score.csv", output="a.csv")
    expected = rows_of(TRACKS / "score.csv")
    expected[1][3] = "'=1+1"
    assert [row[:4] for row in rows_of(tmp_path / "a.csv")] == expected
    assert first["log_prob"].notna().all()
    second = predicted(DENSITY, tmp_path / "a.csv", output="b.csv")
    assert [row[:4] for row in rows_of(tmp_path / "b.csv")] == expected
    assert second["log_prob"].equals(second["earlier_log_prob"])


def test_columns_without_a_name_or_with_the_same_name_survive(predicted, tmp_path):
    (tmp_path / "a.txt").write_text("10 20\n11 21\n")
    first = predicted(DENSITY, tmp_path / "a.txt", output="a.csv")
    assert predicted(DENSITY, tmp_path / "a.csv")["log_prob"].equals(first["log_prob"])
    (tmp_path / "b.csv").write_text("lat,lon,x,x\n10,20,a,b\n")
    table = predicted(DENSITY, tmp_path / "b.csv", output="b.parquet")
    assert table.loc[0, ["x", "x.1"]].tolist() == ["a", "b"]


def test_only_what_a_spreadsheet_would_compute_is_guarded():
    values = ["-12,5", "-12°30'", "+1e5", "-", "a=b", ""]
    formulas = ["=1", " =1", "-1+1", "+A1", "@x", "-cmd|x", "\t1+1"]
    assert guarded(pd.Series(values + formulas)).tolist() == values + ["'" + f for f in formulas]


@pytest.mark.parametrize("is_earlier_release", [False, True])
def test_points_are_read_in_the_run_s_unit(is_earlier_release, predicted, tmp_path):
    path = TRACKS / "ev_rad.csv"
    data = "data=points", f"data.path={path}", "data.unit=radians"
    run = run_in(tmp_path / "run", *data, "model=kde")
    model = rl.load(run, "cpu")
    if is_earlier_release:
        model.provenance = {}
        model.save(run / "model.ckpt")
    else:
        run = shutil.copy(run / "model.ckpt", tmp_path / "alone.ckpt")
    numbers = pd.read_csv(path).to_numpy()
    for unit, places in (([], np.degrees(numbers)), (["data.unit=degrees"], numbers)):
        found = predicted(run, path, *unit, "overwrite=true")["log_prob"]
        expected = model.log_prob(SPHERE.from_coordinates(places))
        assert found.tolist() == pytest.approx(expected.tolist(), rel=1e-4)
    predict(f"checkpoint={run}", "samples=20", f"output={tmp_path}/samples.csv")
    assert predicted(run, tmp_path / "samples.csv", output="b.csv")["log_prob"].median() > 0


def test_samples_of_angles_are_read_back_in_radians_after_a_run_in_degrees(predicted, tmp_path):
    angles = np.random.default_rng(0).normal([-60, 130], 10, (200, 2))
    pd.DataFrame(angles, columns=["phi", "psi"]).to_csv(tmp_path / "a.csv", index=False)
    data = "data=points", f"data.path={tmp_path}/a.csv", "data.unit=degrees"
    run = run_in(tmp_path / "run", "+manifold=flat_torus", *data, "model=kde")
    predict(f"checkpoint={run}", "samples=20", f"output={tmp_path}/samples.csv")
    assert predicted(run, tmp_path / "samples.csv")["log_prob"].median() > 0


@pytest.mark.parametrize("is_earlier_release", [False, True])
def test_tracks_are_read_with_the_run_s_columns_and_date_order(
    is_earlier_release, predicted, tmp_path
):
    ships = voyages(tracks=10, fixes=12).rename(columns={"track": "boat", "lat": "a", "lon": "b"})
    ships["time"] = (ships["time"] - pd.Timedelta(days=10)).dt.strftime("%d/%m/%Y %H:%M")
    ships.to_csv(path := tmp_path / "a.csv", index=False)
    columns = "data.columns.track=boat", "data.columns.lat=a", "data.columns.lon=b"
    data = "data=tracks", f"data.path={path}", "data.day_first=true", *columns
    run = run_in(tmp_path / "run", *data, "model=geodesic")
    if is_earlier_release:
        model = rl.load(run, "cpu")
        model.provenance = {}
        model.save(run / "model.ckpt")
    table = predicted(run, path)
    assert (table["track"].nunique(), table["time"][0]) == (10, "2024-03-04T11:00:00+00:00")
    assert table["lat"][0] == pytest.approx(ships["a"][11])
    # A file with the usual names and ISO dates is plainly of another format.
    voyages(tracks=2, fixes=12).to_csv(tmp_path / "b.csv", index=False)
    table = predicted(run, tmp_path / "b.csv", output="other.csv")
    assert (table["track"].nunique(), table["time"][0]) == (2, "2024-03-14T11:00:00+00:00")
