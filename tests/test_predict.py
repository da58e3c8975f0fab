"""A run on tracks, and `experiments.predict`, as users run them."""

import json

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_dir

import rnsde_lightning as rl
from experiments.launch import CONF, normalise
from experiments.prediction import write_prediction
from tests.support import INPUTS, ROOT, command, voyages

DENSITY = ROOT / "tests" / "checkpoints" / "format_1" / "rnsde_sphere.ckpt"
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
    sizes = "data.window=16", "data.observed=8", "budget.steps=40"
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
    assert len(features[0]["properties"]["times"]) == 17
    west, *_, east = features[0]["geometry"]["coordinates"]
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
        ("output=a.shp", r"\.csv, \.geojson, \.parquet"),
        ("output=known.csv", "exists.*overwrite=true"),
        ("overwrite=no", "true or false"),
        (f"at={INPUTS}/tracks_noaa.csv", "'990000001'.*no known fix"),
    ],
)
def test_mistakes_write_nothing(override, message, run, known, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = (tmp_path / "known.csv").read_text()
    with pytest.raises(rl.InputError, match=message):
        predict(f"checkpoint={run}", known, "output=a.csv", override)
    assert [path.read_text() for path in tmp_path.iterdir()] == [before]
