"""A run's callbacks, loggers, device, `init=` and resuming, in process."""

import json
import shutil
import sys
import warnings

import pandas as pd
import pytest
import torch
import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from pytorch_lightning.utilities import rank_zero_only

import rnsde_lightning as rl
from experiments.job import run_job, settings_of
from experiments.launch import CONF, normalise
from rnsde_lightning.devices import choose_device, describe_device
from rnsde_lightning.models import Model
from rnsde_lightning.tasks import DensityTask, Task, make_trainer
from tests.support import ROOT, TINY

POINTS = ["data.size=200", "data.batch_size=64", "logger=none", "figures=false"]
SDE = [*POINTS, *TINY]


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    """These tests are about training, so the slow scores give way to one that is quick."""
    monkeypatch.setattr(Task, "costs", lambda *_: {})
    monkeypatch.setattr(DensityTask, "score", lambda _, split: {"test/points": len(split.test)})


@pytest.fixture
def steps(monkeypatch):
    """The steps that are taken. The process seems to die at any step that is in `fatal`."""

    class Steps(list):
        fatal = ()

    taken, take_step = Steps(), Task.training_step

    def step(task, *arguments):
        if task.step in taken.fatal:
            raise MemoryError
        taken.append(task.step)
        return take_step(task, *arguments)

    monkeypatch.setattr(Task, "training_step", step)
    monkeypatch.setattr("rnsde_lightning.tasks.resuming._SECONDS_PER_SAVE", 0)
    return taken


def run(folder, *overrides, is_alone=True):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        arguments = list(map(normalise, overrides))
        hydra = compose("config", arguments, return_hydra_config=True).hydra
        settings = settings_of(compose("config", arguments), hydra)
    return run_job(settings, folder, is_alone)


def weights(path):
    return torch.nn.utils.parameters_to_vector(rl.load(path).parameters())


def config_of(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


def test_callbacks_and_the_csv_logger_act_and_resume(tmp_path, monkeypatch, steps):
    monkeypatch.setattr(Model, "steps_per_validation", 10)
    monkeypatch.setattr(rank_zero_only, "rank", 3)  # As under SLURM_PROCID=3.
    callbacks = "callbacks=[early_stopping,model_checkpoint,lr_monitor]"
    stopping = "callbacks.early_stopping.min_delta=100", "callbacks.early_stopping.patience=2"
    overrides = *SDE, "logger=csv", callbacks, *stopping, "trainer.log_every_n_steps=5"
    steps.fatal = [25]
    with pytest.raises(MemoryError):
        run(tmp_path, *overrides)
    steps.fatal = []
    # Checks fall at steps 10, 20 and 40, and the last two are no gain.
    assert run(tmp_path, *overrides, "resume=.")["train_steps"] == 40
    assert steps == list(range(40))
    curves = pd.concat(map(pd.read_csv, sorted(tmp_path.glob("csv/version_*/metrics.csv"))))
    assert curves.dropna(subset="val/nll")["step"].tolist()[-1] == 39
    assert curves["lr-AdamW"].max() == pytest.approx(6e-3 * 0.4, rel=0.01)
    assert curves["test/points"].max() == 20
    (best,) = tmp_path.glob("checkpoints/*.ckpt")
    assert rl.load(best).sample(2).shape == (2, 3)


def test_tensorboard_gets_the_curves(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run(tmp_path, *SDE, "logger=tensorboard", "trainer.max_steps=3")
    found = events.EventAccumulator(str(tmp_path / "tensorboard" / "version_0")).Reload()
    assert {"train/loss", "val/nll", "test/points"} <= set(found.Tags()["scalars"])


def test_a_run_without_wandb_needs_none_of_it_and_records_its_device(tmp_path, monkeypatch, capsys):
    for name in [name for name in sys.modules if "wandb" in name.partition(".")[0]] + ["wandb"]:
        monkeypatch.setitem(sys.modules, name, None)
    assert run(tmp_path, *SDE, "trainer.max_steps=3", "trainer=cpu")["train_steps"] == 3
    printed = capsys.readouterr().err
    assert "Device: cpu." in printed
    assert "W&B" not in printed
    assert config_of(tmp_path)["names"]["device"] == "cpu"


def test_init_trains_on_from_the_saved_weights_and_resumes(tmp_path, steps):
    run(tmp_path / "first", *POINTS, "model=flow_matching", "model.width=16", "budget.steps=20")
    more = *POINTS, f"init={tmp_path / 'first'}", "data=spiral", "budget.steps=12", "seed=1"
    run(tmp_path / "whole", *more)
    first, whole = weights(tmp_path / "first"), weights(tmp_path / "whole")
    assert 0 < (whole - first).norm() < 0.05 * first.norm()
    saved = config_of(tmp_path / "whole")
    assert (saved["names"]["model"], saved["model"]["width"]) == ("flow_matching", 16)
    steps.fatal = [7]
    with pytest.raises(MemoryError):
        run(tmp_path / "cut", *more)
    with pytest.raises(rl.InputError, match="its width is 16, not 32"):
        run(tmp_path / "other", *more, "model=flow_matching", "model.width=32")
    with pytest.raises(rl.InputError, match="keeps its settings"):
        run(tmp_path / "other", *more, "solver=frame_bundle")
    with pytest.raises(rl.InputError, match=r"Sphere.*another.*\+manifold="):
        run(tmp_path / "other", *POINTS, more[len(POINTS)], "+manifold=flat_torus")
    assert not list((tmp_path / "other").iterdir())
    steps.fatal = []
    shutil.rmtree(tmp_path / "first")
    run(tmp_path / "cut", *more, "resume=.")
    assert torch.equal(weights(tmp_path / "cut"), whole)


@pytest.mark.parametrize(
    ("name", "taken", "last"),
    [
        ("density", range(530, 560), {"train/loss": (1.783683, 2e-4), "val/nll": (2.258507, 2e-4)}),
        # A batch of routes asks for other fixes than in 0.3.0, so its loss differs by chance.
        (
            "routes",
            range(57, 70),
            {"train/loss": (0.32236, 0.05), "val/energy_km": (74.8715, 0.01)},
        ),
    ],
)
def test_an_interrupted_run_of_release_0_3_ends_as_it_would_have(
    name, taken, last, tmp_path, steps
):
    folder = shutil.copytree(ROOT / "tests" / "checkpoints" / "state_1" / name, tmp_path / name)
    run(folder, *config_of(folder)["names"]["overrides"], "trainer=cpu", "resume=.")
    assert steps == list(taken)
    row = pd.read_csv(folder / "history.csv").iloc[-1]
    # The figures are those of 0.3.0 left to finish.
    for column, (figure, share) in last.items():
        assert row[column] == pytest.approx(figure, rel=share)


def test_a_setting_that_the_model_ignores_is_refused_alone_and_named_in_a_sweep(tmp_path, capsys):
    overrides = *POINTS, "model=kde", "solver=chart_euler", "sinkhorn.epsilon=5"
    with pytest.raises(rl.InputError, match=r"kde ignores solver=chart_euler sinkhorn\.epsilon=5"):
        run(tmp_path / "3", *overrides)
    run(tmp_path / "3", *overrides, is_alone=False)
    assert "Job 3 (model=kde) ignores solver=chart_euler" in capsys.readouterr().err


def test_a_run_prints_and_stores_how_its_file_was_read(tmp_path, capsys):
    path = tmp_path / "places [2], final.csv"
    pd.DataFrame(torch.randn(60, 2), columns=["Breite", "lon"]).to_csv(path, index=False)
    data = "data=points", f"data.path={path}", "data.columns.lat=Breite"
    run(tmp_path / "run", *data, "model=kde", "logger=none", "figures=false")
    reading = json.loads((tmp_path / "run" / "data.json").read_text())["reading"]
    assert reading["columns"]["lat"] == "Breite"
    assert rl.load(tmp_path / "run").provenance["reading"] == reading
    assert "60 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argument", "is_sweep", "values"),
    [
        ("data.path=a,b.csv", False, ["a,b.csv"]),
        ("data.path=run[1].csv", False, ["run[1].csv"]),
        ("data.path=[old]x.csv", False, ["[old]x.csv"]),
        ("data.path=[a].d/[b]", False, ["[a].d/[b]"]),
        ("data.path=[here]", False, ["[here]"]),
        ("init=epoch=1-step=2.ckpt", False, ["epoch=1-step=2.ckpt"]),
        ("data.path=a.csv,b.csv", True, ["a.csv", "b.csv"]),
        ("data.path=a.csv,b[1].csv", True, ["a.csv", "b[1].csv"]),
        ("data.path=is,here.csv", True, ["is,here.csv"]),
        ("hydra.sweep.dir=a,b", True, ["a,b"]),
        ("data.time_format=%d %b, %Y", False, ["%d %b, %Y"]),
        ("data.columns.track=[a,b]", False, [["a", "b"]]),
        ("data.columns.track=false", False, [False]),
    ],
)
def test_users_text_reaches_the_config_whole(argument, is_sweep, values, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("is,here.csv", "[here]"):
        (tmp_path / name).touch()
    text = normalise(argument, is_sweep)
    override = OverridesParser.create().parse_override(text)
    found = override.sweep_iterator() if override.is_sweep_override() else [override.value()]
    assert [getattr(value, "text", value) for value in found] == values
    assert normalise(text, is_sweep) == text


@pytest.mark.parametrize(
    ("slurm", "devices", "expected"),
    [
        ({"NTASKS": 1, "PROCID": 0}, 2, (0, 2)),
        ({"NTASKS": 4, "PROCID": 3}, 1, (0, 1)),
        ({"NTASKS": 2, "NTASKS_PER_NODE": 2, "PROCID": 1}, 2, (1, 2)),
    ],
)
def test_slurm_gives_ranks_only_if_it_started_a_task_for_each_device(
    slurm, devices, expected, monkeypatch
):
    monkeypatch.setattr(rank_zero_only, "rank", 0)
    monkeypatch.setattr("pytorch_lightning.strategies.ddp.utils_rank_zero_only.rank", 0)
    for name, value in (slurm | {"LOCALID": slurm["PROCID"], "NODEID": 0, "STEP_ID": 0}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    trainer = make_trainer("cpu", devices=devices)
    assert (trainer.global_rank, trainer.world_size) == expected


def test_a_gpu_that_cannot_be_used_is_named_with_the_cause(monkeypatch):
    def old_driver():
        warnings.warn("CUDA initialization: The NVIDIA driver is too old. Update", stacklevel=1)
        return False

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", old_driver)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert "GPU that cannot be used" in describe_device(choose_device())
    with pytest.raises(rl.InputError, match="driver is too old"):
        make_trainer("cuda")
    with pytest.raises(rl.InputError, match="no float64"):
        make_trainer("mps")


def test_the_gpu_trainer_scales_the_batch_sizes_that_are_not_given(tmp_path):
    chosen = "trainer=gpu", "trainer.accelerator=cpu", "model=flow_matching", "model.batch_size=32"
    run(tmp_path, *chosen, "data.size=200", "budget.steps=2", "figures=false", "logger=none")
    config = config_of(tmp_path)
    assert (config["data"]["batch_size"], config["model"]["batch_size"]) == (4096, 32)


@pytest.mark.parametrize("setting", ["data.window=12", "data.context=[time_of_day]"])
def test_dynamics_refuse_the_settings_of_routes(setting, tmp_path):
    with pytest.raises(rl.InputError, match=f"ignores {setting.partition('=')[0]}"):
        run(tmp_path, "data=tracks", "task=dynamics", setting)
