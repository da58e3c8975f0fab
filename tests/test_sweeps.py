"""Resuming, sweeps, and scoring and comparing runs afterwards."""

import json
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest
import torch
import yaml
from hydra import compose, initialize_config_dir

import rnsde_lightning as rl
from experiments.build import compose_settings
from experiments.comparison import write_comparison
from experiments.evaluation import score_checkpoint
from experiments.job import run_job
from experiments.launch import CONF, normalise
from rnsde_lightning.tasks import Task
from tests.support import ROOT, TINY, command, wandb_records

FILE = "my_points & $co$.csv"


def scores(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    return {name: value for name, value in metrics.items() if name.startswith("test/")}


def evaluate(folder, *overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return score_checkpoint(compose("evaluate", list(map(normalise, overrides))), folder)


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


def test_compare_pools_seeds_alone_and_lists_what_is_absent(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "s", ignore=shutil.ignore_patterns("wandb", "7"))
    result = command("compare", str(folder))
    assert result.returncode == 0, result.stderr
    assert (result.stderr.count("Failed: "), result.stderr.count("Missing: ")) == (4, 1)
    output = folder / "comparison"
    table = pd.read_csv(output / "table.csv")
    assert table["data"].tolist() == ["points data.split=grouped", "points data.split=random"]
    nlls = pd.Series([scores(folder / job)["test/nll"] for job in "45"])
    assert table.loc[0, ["nll", "nll_sd"]].tolist() == pytest.approx([nlls.mean(), nlls.std()])
    assert f"{nlls.mean():.4g} ± " in (output / "table.md").read_text()
    assert r"w2\_floor" in (output / "table.tex").read_text()
    assert (output / "densities_1.png").is_file()
    assert list(output.glob("wandb/offline-run-*/files/media/table/comparison*.json"))


def test_compare_refuses_runs_on_a_file_that_changed(swept, tmp_path):
    path = shutil.copy(swept[0].parent / FILE, tmp_path)
    for seed in range(2):
        overrides = "data=points", f"data.path={path}", f"seed={seed}", "budget.steps=5"
        settings = compose_settings(*overrides, *TINY, "logger=none")
        run_job(settings | {"names": {"data": "points"}}, tmp_path / str(seed))
        pd.read_csv(path)[1:].to_csv(path, index=False)
    with pytest.raises(rl.InputError, match="scored on different data"):
        write_comparison([tmp_path], tmp_path / "out")
    write_comparison([tmp_path / "0", swept[0] / "4"], tmp_path / "out")
    assert r"my\_points \& \$co\$" in (tmp_path / "out" / "table.tex").read_text()
    assert (tmp_path / "out" / "quality_by_time.png").is_file()


def test_evaluate_repeats_a_run_s_scores_or_takes_other_data(swept, tmp_path):
    run = swept[0] / "7"
    result = command("evaluate", f"checkpoint={run}/model.ckpt", f"hydra.run.dir={tmp_path}/a")
    assert result.returncode == 0, result.stderr
    assert scores(tmp_path / "a") == pytest.approx(scores(run))
    other = evaluate(tmp_path / "b", f"checkpoint={run}", "data=four_modes", "data.size=300")
    assert other["test/nll"] > other["test/nll_true"] > scores(run)["test/nll"]
    shutil.copy(run / "model.ckpt", tmp_path)
    for folder, overrides, message in (
        (run, [f"checkpoint={run}"], "already holds a run"),
        (tmp_path / "c", [f"checkpoint={run}", "data=lanes"], "did not learn from tracks"),
        (tmp_path / "c", [f"checkpoint={tmp_path}"], "data=NAME"),
    ):
        with pytest.raises(rl.InputError, match=message):
            evaluate(folder, *overrides)


def test_evaluate_runs_no_code_that_a_run_s_config_names(swept, tmp_path):
    shutil.copy(swept[0] / "7" / "model.ckpt", tmp_path)
    settings = yaml.safe_load((swept[0] / "7" / "config.yaml").read_text())
    settings["data"]["unit"] = {"_target_": "os.mkdir", "path": str(tmp_path / "ran")}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    with pytest.raises(rl.InputError, match="has changed data=points"):
        evaluate(tmp_path / "a", f"checkpoint={tmp_path}")
    assert not (tmp_path / "ran").exists()
