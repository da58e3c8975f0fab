"""Resuming and sweeps."""

import json
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest
import torch

import rnsde_lightning as rl
from experiments.build import compose_settings
from experiments.job import run_job
from experiments.machine import share_of_machine
from experiments.tables import with_errors
from rnsde_lightning.tasks import Task
from tests.support import ROOT, TINY, command, wandb_records

FILE = "my_points & $co$.csv"


def scores(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    return {name: value for name, value in metrics.items() if name.startswith("test/")}


@pytest.mark.parametrize("data", ["data.size=300", "data=lanes data.size=30 data.batch_size=32"])
def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch):
    monkeypatch.setattr("rnsde_lightning.tasks.resuming._SECONDS_PER_SAVE", 0)
    monkeypatch.setattr("rnsde_lightning.models.Model.steps_per_validation", 10)
    overrides = [*data.split(), *TINY, "budget.steps=40", "logger=none"]
    run_job(compose_settings(*overrides), tmp_path / "whole")
    steps, take_step = [], Task.training_step

    def die_once(task, *arguments):
        steps.append(task.step)
        if len(steps) == 28:
            raise MemoryError
        return take_step(task, *arguments)

    monkeypatch.setattr(Task, "training_step", die_once)
    with pytest.raises(MemoryError):
        run_job(compose_settings(*overrides), tmp_path / "cut")
    with pytest.raises(rl.InputError, match="continue it with resume="):
        run_job(compose_settings(*overrides), tmp_path / "cut")
    with pytest.raises(rl.InputError, match="begun with seed=0"):
        run_job(compose_settings(*overrides, "resume=cut", "seed=1"), tmp_path / "cut")
    run_job(compose_settings(*overrides, "resume=cut"), tmp_path / "cut")
    assert steps == [*range(28), *range(27, 40)]
    whole, cut = (rl.load(tmp_path / name).state_dict() for name in ("whole", "cut"))
    assert all(torch.equal(whole[name], cut[name]) for name in whole)
    assert scores(tmp_path / "whole") == scores(tmp_path / "cut")
    assert not (tmp_path / "cut" / "training.state").exists()


def test_sigterm_saves_and_fails_and_resume_alone_carries_on(tmp_path):
    overrides = ["data.size=300", *TINY, "budget.steps=1200", "model.warm_start=1", "logger=none"]
    overrides.append("data.batch_size=128")
    line = [sys.executable, "-m", "experiments.run", *overrides, f"hydra.run.dir={tmp_path}"]
    with subprocess.Popen(line, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "step 500" in line)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert 500 <= torch.load(tmp_path / "training.state", weights_only=True)["step"] < 1200
    result = command("run", f"resume={tmp_path}")
    assert result.returncode == 0, result.stderr
    assert pd.read_csv(tmp_path / "history.csv")["step"].tolist() == list(range(50, 1201, 50))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    where = tmp_path_factory.mktemp("sweep")
    places = torch.randn(200, 2, generator=torch.Generator().manual_seed(0)) * 10
    pd.DataFrame(places, columns=["lat", "lon"]).to_csv(where / FILE, index=False)
    overrides = "model=geodesic,kde", "data.split=grouped,random", "seed=0,1", "figures=false"
    data = "data=points", f"data.path={where / FILE}"
    return where / "s", command("run", "-m", *data, *overrides, "hydra.sweep.dir=s", cwd=where)


def test_a_failed_job_is_reported_at_once_and_the_others_go_on(swept):
    folder, result = swept
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert result.stderr.index("Job 3 failed: Geodesic does not") < result.stderr.index("W&B is")
    assert sorted(path.parent.name for path in folder.glob("*/metrics.json")) == list("4567")
    (run,) = (record.run for record in wandb_records(folder / "5") if record.HasField("run"))
    assert (run.run_group, run.display_name) == ("s", "s/5")


def test_a_resumed_sweep_skips_finished_jobs(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "s", ignore=shutil.ignore_patterns("wandb", "7"))
    result = command("run", "-m", f"resume={folder}", "logger=none")
    assert result.stderr.count("has finished already") == 3
    assert scores(folder / "7") == scores(swept[0] / "7")
    refused = command("run", "-m", f"resume={folder}", "seed=0,1,2")
    assert "was begun with" in refused.stderr
    assert "seed=0,1\n" in (folder / "multirun.yaml").read_text()


def test_compare_groups_seeds_alone_and_lists_what_is_absent(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "s", ignore=shutil.ignore_patterns("wandb", "7"))
    result = command("compare", str(folder))
    assert result.returncode == 0, result.stderr
    assert (result.stderr.count("Failed: "), result.stderr.count("Missing: ")) == (4, 1)
    output = folder / "comparison"
    table = pd.read_csv(output / "table.csv")
    assert table["data"].tolist() == ["points data.split=grouped", "points data.split=random"]
    nlls = pd.Series([scores(folder / job)["test/nll"] for job in "45"])
    assert table.loc[0, ["nll", "nll_sd"]].tolist() == pytest.approx([nlls.mean(), nlls.std()])
    assert with_errors(nlls.mean(), nlls.std()) in (output / "table.md").read_text()
    assert (output / "densities_1.png").is_file()
    assert list(output.glob("wandb/offline-run-*/files/media/table/comparison*.json"))


def test_evaluate_repeats_the_scores_of_a_job(swept, tmp_path):
    run = swept[0] / "7"
    result = command("evaluate", f"checkpoint={run}/model.ckpt", f"hydra.run.dir={tmp_path}")
    assert result.returncode == 0, result.stderr
    assert "Device: cpu" in result.stderr
    assert scores(tmp_path) == pytest.approx(scores(run))


FATAL = """
import os, signal
import rnsde_lightning as rl

prepare = rl.KDE.prepare

def fatal(model, train, val, generator):
    if len(train) < 100:
        os.kill(os.getpid(), signal.SIGKILL)
    prepare(model, train, val, generator)

rl.KDE.prepare = fatal
"""


def test_a_killed_worker_fails_its_own_job_alone(tmp_path):
    (tmp_path / "fatal.py").write_text(FATAL)
    launcher = "-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=s"
    jobs = "model=kde", "data.size=100,200,201", "imports=[fatal.py]", "figures=false"
    result = command("run", *launcher, *jobs, "logger=none", cwd=tmp_path)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert "Job 0 failed: Its process was killed" in result.stderr
    assert "was killed" in (tmp_path / "s" / "0" / "error.txt").read_text()
    assert sorted(path.parent.name for path in tmp_path.glob("s/*/metrics.json")) == ["1", "2"]


def test_jobs_are_not_given_a_gpu_that_cannot_be_used(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    settings = compose_settings("model=kde", "data.size=200", "figures=false", "logger=none")
    with share_of_machine(settings["trainer"] | {"threads": 1}, tmp_path, 2, 2) as trainer:
        assert "test/nll" in run_job(settings | {"trainer": trainer}, tmp_path / "0", False)
