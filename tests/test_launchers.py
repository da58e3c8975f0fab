"""Jobs side by side, on a scheduler and across processes."""

import json
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import torch
import yaml

import rnsde_lightning as rl
from experiments.build import build_data, build_model, compose_settings
from experiments.job import run_job
from experiments.machine import share_of_machine
from rnsde_lightning.tasks import DensityTask
from tests.support import ROOT, TINY, command, wandb_records


def test_parallel_jobs_share_the_cores_and_outlive_a_failure(tmp_path):
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", f"hydra.sweep.dir={tmp_path}"
    result = command("run", "-m", *launcher, "model=geodesic,kde", "data.size=200", "figures=false")
    assert result.returncode == 1
    assert "Job 0 failed" in result.stderr
    assert "Traceback" not in result.stderr
    threads = yaml.safe_load((tmp_path / "1" / "config.yaml").read_text())["trainer"]["threads"]
    assert 1 <= threads <= max(1, os.cpu_count() // 2)
    (run,) = (record.run for record in wandb_records(tmp_path / "1") if record.HasField("run"))
    assert run.run_group == tmp_path.name
    assert "already holds a sweep" in command("run", "-m", *launcher).stderr


def test_a_job_gets_the_gpu_that_the_last_one_to_end_had(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("experiments.machine.choose_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr("joblib.cpu_count", lambda: 12)

    def job():
        return share_of_machine(compose_settings()["trainer"], tmp_path, workers=8, jobs=3)

    with job() as first:
        with job() as second:
            pass
        with job() as third, job() as fourth:
            assert [each["devices"] for each in (first, second, third, fourth)] == [
                [0],
                [1],
                [1],
                [0],
            ]
    assert first["threads"] == 4


def test_a_job_that_is_pre_empted_is_requeued_and_carries_on(tmp_path):
    overrides = [*TINY, "data.size=300", "budget.steps=1000", "model.warm_start=1", "logger=none"]
    overrides.append("data.batch_size=128")
    launcher = ["-m", "hydra/launcher=submitit_local", f"hydra.sweep.dir={tmp_path}"]

    def wait_for(condition):
        while not condition():
            assert sweep.poll() is None
            time.sleep(0.02)

    def log():
        return "".join(path.read_text() for path in tmp_path.glob(".submitit/*/*_log.*"))

    with subprocess.Popen(
        [sys.executable, "-m", "experiments.run", *launcher, *overrides], cwd=ROOT
    ) as sweep:
        wait_for(lambda: "step 500" in log())
        # The job's number is its controller's, which passes signals on as Slurm would send them.
        (controller,) = (
            int(path.name) for path in tmp_path.glob(".submitit/*") if path.name.isdigit()
        )
        (job,) = map(int, subprocess.check_output(["pgrep", "-P", str(controller)]).split())
        # On a busy machine, a periodic save has come first.
        (tmp_path / "0" / "training.state").unlink(missing_ok=True)
        os.kill(job, signal.SIGTERM)
        wait_for((tmp_path / "0" / "training.state").exists)
        os.kill(job, signal.SIGUSR2)
    assert sweep.returncode == 0, log()
    assert (log().count("Requeued job"), log().count("%  step 500 ")) == (1, 1)
    assert pd.read_csv(tmp_path / "0" / "history.csv")["step"].tolist() == list(range(50, 1001, 50))


def test_two_processes_train_one_model_on_different_noise(tmp_path):
    overrides = [*TINY, "data.size=300", "budget.steps=30", "trainer=cpu"]
    # As `rnsde run`, in a batch script that asked Slurm for one task.
    script = tmp_path / "rnsde"
    script.write_text("from experiments.cli import main\nmain()\n")
    slurm = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
    search = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    line = [sys.executable, script, "run", *overrides, "trainer.devices=2", "hydra.run.dir=two"]
    variables = os.environ | slurm | {"PYTHONPATH": search}
    result = subprocess.run(line, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Device: cpu. 2 processes train together." in result.stderr
    assert result.stdout.count("test/nll ") == len(list(tmp_path.glob("two/wandb/offline*"))) == 1
    assert json.loads((tmp_path / "two" / "metrics.json").read_text())["train_steps"] == 30
    run_job(compose_settings(*overrides, "logger=none"), tmp_path / "one")
    one, two = (rl.load(tmp_path / name).sde.drift_network.output.weight for name in ("one", "two"))
    # On the same noise, the mean of the two gradients would be either of them.
    assert 0.02 < (one - two).norm() / one.norm() < 1


def test_the_wandb_sweep_file_names_real_settings():
    sweep = yaml.safe_load((ROOT / "docs" / "examples" / "wandb_sweep.yaml").read_text())
    fixed = [item for item in sweep["command"] if "=" in item]
    tried = [
        f"{key}={law.get('min') or law['values'][0]}" for key, law in sweep["parameters"].items()
    ]
    data = build_data(settings := compose_settings(*fixed, *tried))
    assert build_model(settings, data.manifold).settings["width"] == 32
    assert sweep["metric"]["name"] == DensityTask.validation_name
