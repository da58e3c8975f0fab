"""No row that a model has trained on is ever scored as a test row."""

import math
import shutil
from unittest.mock import Mock, patch

import pandas as pd
import pytest
import torch
import yaml
from hydra import compose, initialize_config_dir

import rnsde_lightning as rl
from experiments.build import build_data, compose_settings
from experiments.evaluation import score_checkpoint
from experiments.job import run_job
from experiments.launch import CONF, normalise
from experiments.tables import show_metrics
from rnsde_lightning import evaluation
from rnsde_lightning.checkpoints import save_tensors
from rnsde_lightning.evaluation.bound import mean_bound
from rnsde_lightning.populations import Populations, Split
from rnsde_lightning.provenance import record_training, unseen_test
from rnsde_lightning.sketch import hash_rows
from tests.support import ROOT, TINY, cloud, manifold_named, options, voyages

SPHERE = rl.Sphere()
TOTAL_MASS = "rnsde_lightning.evaluation.evaluator.total_mass"


def train(folder, data, *overrides):
    overrides = f"data={data}", *overrides, "figures=false", "logger=none"
    names = {"data": data, "model": "any", "overrides": []}
    metrics = run_job(compose_settings(*overrides) | {"names": names}, folder)
    return {key: value for key, value in metrics.items() if key.startswith("test/")}


@pytest.fixture(scope="module", autouse=True)
def quick_scores():
    few_draws = patch("rnsde_lightning.evaluation.evaluator._W2_DRAWS", 4)
    with few_draws, patch(TOTAL_MASS, return_value=(1.0, 0.01)):
        yield


@pytest.fixture
def evaluate(tmp_path_factory):
    def score(checkpoint, *overrides):
        typed = [normalise(item) for item in (f"checkpoint={checkpoint}", *overrides)]
        with initialize_config_dir(str(CONF), version_base="1.3"):
            config = compose("evaluate", typed)
        return score_checkpoint(config, tmp_path_factory.mktemp("scores"), typed)

    return score


def places(count, seed=0):
    degrees = 10 * torch.randn(count, 2, generator=torch.Generator().manual_seed(seed))
    return pd.DataFrame(degrees.double().numpy(), columns=["lat", "lon"])


def saved(table, path):
    table.to_csv(path, index=False)
    return f"data.path={path}"


def as_format_2(run, folder):
    """A copy of the run whose checkpoint, like those of 0.3.0, says nothing of its data."""
    model = rl.load(shutil.copytree(run, folder))
    model.provenance = {}
    model.save(folder / "model.ckpt")
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    where = tmp_path_factory.mktemp("points")
    data = saved(places(200), where / "points.csv")
    return where / "run", train(where / "run", "points", data, "model=kde", "seed=3")


def test_a_checkpoint_scores_its_own_test_part_wherever_it_is(run, evaluate, tmp_path):
    alone = shutil.copy(run[0] / "model.ckpt", tmp_path / "alone.ckpt")
    assert evaluate(alone, "device=cpu") == pytest.approx(run[1])
    copy = saved(places(200), tmp_path / "copy.csv")
    assert evaluate(alone, "data=points", copy) == pytest.approx(run[1])
    with pytest.raises(rl.InputError, match="already holds a run"):
        score_checkpoint(compose_evaluate(alone), run[0])


def compose_evaluate(checkpoint):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return compose("evaluate", [f"checkpoint={checkpoint}"])


@pytest.mark.parametrize("is_old", [False, True])
def test_another_split_or_a_changed_file_is_refused(is_old, evaluate, tmp_path):
    data, folder = saved(places(100), tmp_path / "points.csv"), tmp_path / "run"
    own = train(folder, "points", data, "model=kde")
    folder = as_format_2(folder, tmp_path / "old") if is_old else folder
    assert evaluate(folder) == pytest.approx(own)
    for overrides in (["seed=1"], ["data.split=random"], ["data=points", data, "seed=1"]):
        with pytest.raises(rl.InputError, match="splits differently"):
            evaluate(folder, *overrides)
    saved(pd.concat([places(100), places(1, 1)]), tmp_path / "points.csv")
    for overrides in ([], ["data=points", data]):
        with pytest.raises(rl.InputError, match="has changed since"):
            evaluate(folder, *overrides)


@pytest.mark.parametrize("is_old", [False, True])
def test_training_rows_are_left_out_of_an_altered_copy(is_old, run, evaluate, tmp_path, capsys):
    folder = as_format_2(run[0], tmp_path / "old") if is_old else run[0]
    found = evaluate(folder, saved(places(200)[::-1], tmp_path / "reversed.csv"))
    assert (found["test/points"], found["test/left_out"]) == (20, 180)
    assert found["test/nll"] == pytest.approx(run[1]["test/nll"])
    assert "Left out 180 of the 200 rows" in capsys.readouterr().err
    longer = saved(pd.concat([places(1, 1), places(200)]), tmp_path / "longer.csv")
    assert evaluate(folder, longer)["test/points"] == 21
    kept = evaluate(folder, longer, "keep_seen=true")
    assert (kept["test/points"], kept["test/seen"]) == (201, 180)


def test_every_row_of_other_data_is_scored(run, evaluate, tmp_path, monkeypatch):
    monkeypatch.setattr("rnsde_lightning.evaluation.evaluator._NLL_POINTS", 100)
    other = places(150, 1)
    found = evaluate(run[0], "data=points", saved(other, tmp_path / "other.csv"))
    expected = -rl.load(run[0]).log_prob(SPHERE.from_coordinates(other.to_numpy())).mean()
    assert found["test/nll"] == pytest.approx(float(expected))
    assert 0.5 < found["test/w2"] / found["test/w2_floor"] < 2
    assert evaluate(run[0], saved(other[:1], tmp_path / "one.csv"))["test/points"] == 1
    with pytest.raises(rl.InputError, match="did not learn from tracks"):
        evaluate(run[0], "data=lanes")


def test_synthetic_data_is_the_run_s_own_only_if_its_points_are(evaluate, tmp_path):
    own = train(tmp_path, "four_modes", "data.size=200", "model=kde", "data.split=random")
    assert evaluate(tmp_path, "data=four_modes", "data.size=200") == pytest.approx(own)
    with pytest.raises(rl.InputError, match="splits differently"):
        evaluate(tmp_path, "data.split=grouped")
    fresh = evaluate(tmp_path, "seed=1")
    assert fresh["test/points"] == 200
    assert fresh["test/nll"] > fresh["test/nll_true"]


def test_a_model_fitted_in_python_knows_its_rows(evaluate, tmp_path):
    x = SPHERE.from_coordinates(places(100).to_numpy()).float()
    rl.fit(x, SPHERE, model=rl.KDE(SPHERE), progress_bar=False).save(path := tmp_path / "fit.ckpt")
    with pytest.raises(rl.InputError, match=r"data\.path=FILE"):
        evaluate(path)
    with pytest.raises(rl.InputError, match="Left out 100 of the 100 rows"):
        evaluate(path, saved(places(100), tmp_path / "same.csv"))
    both = saved(pd.concat([places(100), places(30, 1)]), tmp_path / "both.csv")
    assert evaluate(path, both)["test/points"] == 30


def test_a_user_s_class_is_scored_once_the_user_imports_it(run, evaluate, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    code = tmp_path / "scored_model.py"
    code.write_text("import rnsde_lightning as rl\n@rl.register\nclass Scored(rl.KDE): ...\n")
    contents = rl.load(run[0]).to_checkpoint()
    contents["model"] |= {"name": "Scored", "module": "scored_model"}
    save_tensors(contents, tmp_path / "mine.ckpt")
    with pytest.raises(rl.InputError, match="needs the class Scored"):
        evaluate(tmp_path / "mine.ckpt")
    assert evaluate(tmp_path / "mine.ckpt", f"imports=[{code}]") == pytest.approx(run[1])


def test_an_earlier_checkpoint_alone_says_that_it_cannot_know(evaluate, tmp_path, capsys):
    checkpoint = ROOT / "tests" / "checkpoints" / "format_1_run" / "model.ckpt"
    assert evaluate(checkpoint)["test/points"] == 30
    assert "cannot know" not in capsys.readouterr().err
    alone = shutil.copy(checkpoint, tmp_path)
    assert evaluate(alone, saved(places(40), tmp_path / "any.csv"))["test/points"] == 40
    assert "cannot know which rows it trained on" in capsys.readouterr().err


@pytest.mark.parametrize("is_old", [False, True])
def test_a_run_does_not_test_on_what_its_init_trained_on(is_old, run, evaluate, tmp_path):
    first = as_format_2(run[0], tmp_path / "old") if is_old else run[0]
    more = saved(pd.concat([places(200), places(100, 1)]), tmp_path / "more.csv")
    second = train(tmp_path / "run", "points", more, "model=kde", f"init={first}")
    settings = compose_settings("data=points", more)
    old, new = (build_data(s).split for s in (yaml_of(run[0]), settings))
    seen = torch.cat([old.train.points[0], old.val.points[0]])
    unseen = ~(new.test.points[0][:, None] == seen).all(-1).any(-1)
    assert 0 < second["test/points"] == int(unseen.sum()) < len(unseen)
    assert evaluate(tmp_path / "run")["test/nll"] == pytest.approx(second["test/nll"])


def yaml_of(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


def test_other_snapshots_are_put_in_the_model_s_own_bins(evaluate, tmp_path):
    table = places(300).assign(time=torch.linspace(0, 9, 300).numpy())
    data = saved(table, tmp_path / "all.csv")
    own = train(tmp_path / "run", "snapshots", data, "data.bins=3", *TINY, "budget.steps=2")
    found = evaluate(tmp_path / "run", "data=snapshots", saved(table[5:], tmp_path / "most.csv"))
    assert own["test/points"] - 5 <= found["test/points"] <= own["test/points"]
    with pytest.raises(rl.InputError, match=r"a row is at 36"):
        evaluate(
            tmp_path / "run", saved(table.assign(time=4 * table["time"]), tmp_path / "late.csv")
        )
    with pytest.raises(rl.InputError, match="was fitted to snapshots"):
        evaluate(tmp_path / "run", "data=points", saved(places(20, 1), tmp_path / "timeless.csv"))


@pytest.mark.parametrize("is_old", [False, True])
def test_a_back_test_scores_every_new_track_with_the_model_s_window(is_old, evaluate, tmp_path):
    ships, folder = voyages(20, 14), tmp_path / "run"
    window = "data.window=8", "data.observed=5"
    own = train(folder, "tracks", saved(ships, tmp_path / "ships.csv"), "model=geodesic", *window)
    folder = as_format_2(folder, tmp_path / "old") if is_old else folder
    assert evaluate(folder) == pytest.approx(own)
    with pytest.raises(rl.InputError, match="splits differently"):
        evaluate(folder, "seed=1")
    later = voyages(25, 8, seed=1).assign(track=lambda table: "new " + table["track"])
    found = evaluate(folder, "data=tracks", saved(later, tmp_path / "later.csv"))
    assert found["test/tracks"] == 25
    assert found["test/forecast/energy_km_se"] > 0
    renamed = ships.assign(track="copy of " + ships["track"])
    found = evaluate(folder, saved(pd.concat([later, renamed]), tmp_path / "both.csv"))
    assert (found["test/tracks"], found["test/left_out"]) == (25 + own["test/tracks"], 18 * 14)


@pytest.mark.parametrize(
    "change",
    [
        {"unit": {"_target_": "os.mkdir", "path": "ran"}},
        {"unit": [{"_target_": "os.mkdir", "path": "ran"}]},
        {"path": None, "source": {"_target_": "datamodules.download.Source", "url": "elsewhere"}},
    ],
)
def test_a_stranger_s_run_chooses_no_code_or_address(change, run, evaluate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = rl.load(run[0])
    model.provenance["training"][-1]["run"]["data"] |= change
    model.save(tmp_path / "new.ckpt")
    old, settings = as_format_2(run[0], tmp_path / "old"), yaml_of(run[0])
    settings["data"] |= change
    (old / "config.yaml").write_text(yaml.safe_dump(settings))
    for checkpoint in (tmp_path / "new.ckpt", old):
        with pytest.raises(rl.InputError, match="has changed data=points"):
            evaluate(checkpoint)
    assert not (tmp_path / "ran").exists()


def split_of(train, test):
    none = Populations((), ())
    return Split(Populations((0.0,), (train,)), none, Populations((0.0,), (test,)), none)


def kept_of(manifold, train, test):
    record_training(model := rl.RNSDE(manifold), split_of(train, train[:0]))
    return unseen_test(model, split_of(train[:0], test)).split.test.points[0]


@pytest.mark.parametrize("name", options("manifold"))
def test_seen_points_are_found_on_every_manifold(name):
    x = (manifold := manifold_named(name)).reference(200).float()
    assert torch.equal(kept_of(manifold, x[:150], x[100:]), x[150:])


def test_points_that_meet_by_chance_in_a_dense_cloud_are_kept():
    x = cloud(SPHERE, 6000, 3e-5)
    assert len(kept_of(SPHERE, x[:4000], x[4000:])) == 2000


def test_a_sketch_of_part_of_the_rows_clears_only_unseen_ones(monkeypatch):
    monkeypatch.setattr("rnsde_lightning.sketch.MOST_HASHES", 100)
    x = SPHERE.uniform(2000)
    assert len(kept_of(SPHERE, x[:1000], x[1000:])) == 1000
    kept = kept_of(SPHERE, x[:1000], x)
    assert 50 < len(kept) < 200
    assert not (kept[:, None] == x[:1000]).all(-1).any()


def test_the_hash_of_a_row_never_changes():
    hashes = hash_rows(SPHERE, torch.tensor([[0.6, 0.0, -0.8]]), [2.5])
    assert hashes.tolist() == [722704651027548030]


@pytest.mark.parametrize(("factor", "is_valid"), [(1, 1), (0.85, 0), (1.1, 0)])
def test_the_nll_of_a_density_whose_mass_is_not_1_is_invalid(
    factor, is_valid, run, capsys, monkeypatch
):
    monkeypatch.setattr(TOTAL_MASS, evaluation.total_mass)
    model, x = rl.load(run[0]), SPHERE.from_coordinates(places(40, 1).to_numpy()).float()
    exact = model._log_prob
    model._log_prob = lambda *arguments: exact(*arguments) + math.log(factor)
    found = evaluation.evaluate(model, split_of(x[:20], x[20:]))
    assert found["test/mass"] == pytest.approx(factor, abs=0.02)
    assert found["test/nll_is_valid"] == is_valid
    assert ("test/nll" in evaluation.for_loggers(found)) == is_valid
    show_metrics(found, run[0])
    assert ("invalid" in capsys.readouterr().out) != is_valid


def test_a_mass_in_doubt_is_measured_again_with_more_draws(run, monkeypatch):
    measure = Mock(side_effect=[(0.9, 0.06), (1.02, 0.03)])
    monkeypatch.setattr(TOTAL_MASS, measure)
    found = evaluation.evaluate(rl.load(run[0]), split_of(*SPHERE.uniform(20).split(10)))
    assert (found["test/mass"], found["test/nll_is_valid"]) == (pytest.approx(0.98), 1)
    assert found["test/mass_error"] == pytest.approx(math.hypot(0.06, 2 * 0.03) / 3)


@pytest.mark.parametrize(
    ("spread", "count", "deepest", "each"),
    [(0.1, 20_000, 32, 32), (1.5, 20_000, 256, 50), (1.5, 400, 256, 256)],
)
def test_the_nll_takes_more_paths_only_where_they_tighten_it(spread, count, deepest, each):
    """Log-normal weights of mean 1, for which the bound's gap is (exp(spread²) − 1) / (2 paths)."""
    taken, truth = torch.zeros(count), 5 * torch.randn(count)

    def log_prob(rows, paths, seed):
        taken[rows] += paths
        noise = torch.randn(len(rows), paths, generator=torch.Generator().manual_seed(seed))
        return truth[rows] + (spread * noise - spread**2 / 2).logsumexp(1) - math.log(paths)

    gap = truth.mean() - mean_bound(log_prob, count, 256, 0)
    assert taken.max() == deepest
    assert taken.mean() == pytest.approx(each, rel=0.2)
    noise = 3 * math.sqrt(math.expm1(spread**2) / count / taken.min())
    assert gap == pytest.approx(math.expm1(spread**2) / (2 * deepest), abs=noise)
