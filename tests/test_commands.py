"""The commands, as users run them."""

import json
import shutil
from dataclasses import asdict

import pandas as pd
import pytest
import torch
import yaml
from PIL import Image

import rnsde_lightning as rl
from experiments.build import build_data, build_model, build_optimizer, compose_settings
from experiments.initial import settings_in_use
from experiments.job import run_job
from experiments.wandb_logger import choose_mode
from rnsde_lightning.models import RouteModel
from tests.support import INPUTS, command, manifold_overrides, models_of, options, wandb_records

QUICK = [
    "budget.steps=60",
    "model.width=16",
    "model.features=16",
    "model.steps=4",
    "sinkhorn.batch_size=32",
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    where = tmp_path_factory.mktemp("run")
    result = command("run", "+manifold=sphere", "data.size=400", *QUICK, cwd=where)
    assert result.returncode == 0, result.stderr
    (folder,) = (where / "outputs").iterdir()
    return folder, result


def test_a_run_leaves_its_config_model_metrics_and_figures(finished):
    folder, result = finished
    metrics = json.loads((folder / "metrics.json").read_text())
    assert {"train_seconds", "test/nll", "test/mass", "test/w2", "test/w2_floor"} <= metrics.keys()
    assert metrics["test/mass"] == pytest.approx(1, abs=0.1)
    assert metrics["test/nll"] > metrics["test/nll_true"]
    assert yaml.safe_load((folder / "config.yaml").read_text())["budget"]["steps"] == 60
    assert rl.load(folder / "model.ckpt").sample(3).shape == (3, 3)
    names = {"density", "samples", "paths", "learning_curves", "fokker_planck"}
    assert {path.stem for path in folder.glob("figures/*.png")} == names
    with Image.open(folder / "figures" / "fokker_planck.gif") as animation:
        assert animation.n_frames > 5
    assert "test/w2_floor" in result.stdout
    assert result.stderr.count("W&B is offline") == 1
    assert pd.read_csv(folder / "history.csv")["train/kantorovich"].notna().all()


def test_config_curves_figures_and_metrics_reach_wandb(finished):
    folder, _ = finished
    records = list(wandb_records(folder))
    config = {
        item.key: json.loads(item.value_json) for r in records for item in r.run.config.update
    }
    logged = {
        item.key or item.nested_key[0]: json.loads(item.value_json)
        for r in records
        for item in r.history.item
    }
    assert config["model"]["width"] == 16
    assert {"train/loss", "train/kantorovich", "val/nll", "figures/density"} <= logged.keys()
    metrics = json.loads((folder / "metrics.json").read_text())
    assert {name: logged[name] for name in metrics} == pytest.approx(metrics)
    assert list(folder.glob("wandb/offline-run-*/files/media/images/figures/density*.png"))


@pytest.mark.parametrize(
    ("variables", "netrc", "expected"),
    [
        ({}, "", "offline"),
        ({"WANDB_API_KEY": "a" * 40}, "", "online"),
        ({}, f"machine api.wandb.ai login user password {'a' * 40}", "online"),
        ({"WANDB_API_KEY": "a" * 40, "WANDB_MODE": "offline"}, "", "offline"),
    ],
)
def test_wandb_goes_online_only_with_credentials(variables, netrc, expected, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text(netrc)
    for name in ("WANDB_MODE", "WANDB_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (variables | {"NETRC": str(tmp_path / "netrc")}).items():
        monkeypatch.setenv(name, value)
    assert choose_mode(None) == expected


def test_a_finished_run_is_not_overwritten(finished):
    folder, _ = finished
    before = (folder / "config.yaml").read_text()
    with pytest.raises(rl.InputError, match="already holds a run"):
        run_job(compose_settings("model=kde"), folder)
    assert (folder / "config.yaml").read_text() == before


def test_a_sweep_over_a_user_s_own_surface_gives_separate_runs(tmp_path):
    overrides = [
        "+manifold=ellipsoid",
        "model=kde",
        "data.size=200",
        "seed=0,1",
        f"hydra.sweep.dir={tmp_path}",
    ]
    result = command("run", "--config-dir", "docs/examples/conf", *overrides, "-m")
    assert result.returncode == 0, result.stderr
    for job in "01":
        assert (tmp_path / job / "figures" / "surface.png").is_file()
        (run,) = (record.run for record in wandb_records(tmp_path / job) if record.HasField("run"))
        assert {item.key: item.value_json for item in run.config.update}["seed"] == job


def test_the_plus_is_optional_and_each_manifold_has_default_data():
    assert (
        compose_settings()
        == compose_settings("+manifold=sphere")
        == compose_settings("manifold=sphere")
    )
    defaults = (
        compose_settings(*manifold_overrides(name), "data.size=20") for name in options("manifold")
    )
    assert all(build_data(settings).observations for settings in defaults)


def test_the_configs_and_the_library_have_the_same_defaults():
    for name in ("rnsde", "rnsde_paper"):
        settings = compose_settings(f"model={name}")
        model = build_model(settings, rl.Sphere())
        model.layout = {"times": [0.0]}
        weights = [torch.zeros(1, requires_grad=True)]
        assert (
            build_optimizer(settings)(weights).defaults == model.default_optimizer(weights).defaults
        )
    configured = build_model(compose_settings(), rl.Sphere())
    assert settings_in_use(configured) == settings_in_use(rl.RNSDE(rl.Sphere()))
    assert asdict(model.sinkhorn) == asdict(rl.SinkhornSettings())
    cases = [(name, "data=lanes") for name in set(models_of(RouteModel)) - {"rnsde_paper"}]
    cases += [(name, "data=modes") for name in ("mcnf", "rcpm", "emsre", "flow_matching")]
    for name, data in cases:
        settings = compose_settings(data, f"model={name}")
        model = build_model(settings, rl.Sphere())
        assert settings_in_use(model) == settings_in_use(type(model)(rl.Sphere()))
        assert (
            build_optimizer(settings)(weights).defaults == model.default_optimizer(weights).defaults
        )


@pytest.mark.parametrize(
    ("overrides", "figures"),
    [
        (["+manifold=flat_torus", "manifold.dim=3", "data=modes"], {"pairs", "samples", "paths"}),
        (["manifold.dim=1", "data=modes"], {"pairs", "samples"}),
        (["+manifold=flat_torus", "manifold.dim=1", "data=modes"], {"pairs"}),
        (["+manifold=torus", "experiment=paper"], {"surface", "density", "fokker_planck"}),
        (["+manifold=so3"], {"mollweide"}),
        (["+manifold=mesh"], {"density"}),
    ],
    ids=lambda value: " ".join(sorted(value)),
)
def test_other_manifolds_run_to_the_end(overrides, figures, tmp_path, monkeypatch):
    monkeypatch.setattr("rnsde_lightning.evaluation.mass._CENTRES", 512)
    metrics = run_job(
        compose_settings(*overrides, *QUICK, "data.size=300", "logger=none"), tmp_path
    )
    assert metrics["test/mass"] == pytest.approx(1, abs=0.15)
    assert figures <= {path.stem for path in tmp_path.glob("figures/*.png")}
    assert ("train/stopped" in pd.read_csv(tmp_path / "history.csv")) == (
        "experiment=paper" in overrides
    )


def test_a_held_out_snapshot_is_scored_against_its_neighbours(tmp_path):
    longer = "budget.steps=300", "model.steps=16", "model.width=48", "model.warm_start=1"
    longer += "model.features=48", "data.batch_size=256"
    day = torch.arange(600) % 3
    frame = pd.DataFrame(
        {"day": day, "lat": 3 * torch.randn(600), "lon": 15 * day + 3 * torch.randn(600)}
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    overrides = "data=snapshots", f"data.path={tmp_path}/a.csv", "data.hold_out=1", "logger=none"
    metrics = run_job(compose_settings(*overrides, *QUICK, *longer), tmp_path)
    neighbours = [metrics[f"test/held_out/w2_{side}"] for side in ("previous", "next")]
    assert neighbours == pytest.approx([0.262, 0.262], abs=0.02)
    assert metrics["test/held_out/w2"] < 0.6 * min(neighbours)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data=points", "data.path=FILE"),
        ("data=points data.path=absent.csv", "no file at absent.csv"),
        (
            f"data=points data.path={INPUTS}/points_clean.csv data.columns.lat=north",
            "no column 'north'",
        ),
        (f"data=points data.path={INPUTS}/points_clean.csv", "At least 10"),
        ("+lrr=3", "Unknown setting 'lrr'. Did you mean 'optimizer.lr'"),
        ("model.widht=3", "Did you mean 'model.width'"),
        ("+budget.second=3", "Did you mean 'budget.seconds'"),
        ("data=points data.columns.latitude=a", "Did you mean 'data.columns.lat'"),
        ("optimizer.lr=-1", "learning rate"),
        ("trainer.devcies=1", "devcies"),
        ("trainer.accelerator=mps", "no float64"),
        ("callbacks=early_stopping callbacks.early_stopping.monitor=val/nl", "mean 'val/nll'"),
        ("callbacks=early_stopping callbacks.early_stopping.mode=least", "`mode` can be"),
        ("callbacks=lr_monitor logger=none", "needs a logger"),
        ("init=absent.ckpt", "no checkpoint at absent.ckpt"),
        ("budget.steps=0", "budget.steps must be"),
        ("sinkhorn.epsilon=-1", "sinkhorn.epsilon should be"),
        ("data.split=loose", "grouped, random"),
        ("+manifold=torus manifold.r=2", "manifold.r=0.4"),
        ("+manifold=torus data=earthquake", r"\+manifold=sphere"),
        ("+manifold=torus data=rna", r"\+manifold=flat_torus"),
        ("+manifold=mesh model=kde", "no kernel of known mass. Use model=rnsde"),
        ("+manifold=mesh model=mcnf", "needs geodesics in closed form"),
        ("+manifold=mesh manifold.path=absent.obj", "no mesh at absent.obj"),
        ("+manifold=flat_torus model=emsre", "is for spheres"),
        ("+manifold=stiefel solver=frame_bundle", "solver=geodesic_walk"),
        ("data.batch_size=100000000", "the limit is 65,536"),
        ("model.grids=no", "model.grids must be true or false"),
        ("data=tracks data.path=a.csv data.day_first=no", "must be true or false"),
        ("data.columns=3", "group of settings"),
        ("model._target_=absent.Model", "nothing that can be imported"),
        ("data=lanes model=kde", "does not learn from tracks"),
        ("model=geodesic", "does not learn from points"),
        ("+manifold=torus data=lanes", r"\+manifold=sphere"),
        ("data=lanes data.window=20 data.observed=20", "data.observed=10"),
        (f"data=tracks data.path={INPUTS}/tracks_noaa.csv", "more or longer tracks"),
        ("data=helix_coils", r"\+manifold=torus"),
        ("manifold.dim=3 data=modes solver=chart_euler", "solver=geodesic_walk"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(overrides, message, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.job.train", lambda *_: pytest.fail("It began to train."))
    with pytest.raises(rl.InputError, match=message):
        run_job(compose_settings(*overrides.split()), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_nan_loss_fails_the_run_with_one_message_and_keeps_a_good_checkpoint(tmp_path):
    result = command(
        "run", "data.size=300", *QUICK, "optimizer.lr=1e30", f"hydra.run.dir={tmp_path}"
    )
    assert result.returncode == 1
    assert "Training diverged" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "metrics.json").exists()
    assert rl.load(tmp_path).sample(10).isfinite().all()
    assert [
        record.exit.exit_code for record in wandb_records(tmp_path) if record.HasField("exit")
    ] == [1]


def test_describe_takes_any_path_and_writes_nothing(tmp_path):
    path = shutil.copy(
        INPUTS / "points_spreadsheet.csv", tmp_path / "Zoë's survey (2), final=1.csv"
    )
    result = command("describe", "data=points", f"data.path={path}", cwd=tmp_path)
    assert json.loads(result.stdout) == {
        "files": 1,
        "format": "table",
        "units": ["degrees"],
        "rows_read": 4,
        "rows_kept": 4,
        "dropped": {},
        "columns": {"lat": "Latitude", "lon": "Longitude"},
        "lat_range": [-33.25, 64.0],
        "lon_range": [-70.5, 179.5],
    }
    assert list(tmp_path.iterdir()) == [path]
