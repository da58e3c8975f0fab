"""Kills, rivals for a folder, and a failing W&B."""

import subprocess
import sys
import time

import pytest
import torch
import wandb

import rnsde_lightning as rl
from experiments.build import compose_settings
from experiments.job import run_job
from tests.support import ROOT, TINY, command

# The command as it is, but with the state saved at every step.
EAGER = (
    "import rnsde_lightning.tasks.resuming as resuming, experiments.run as run;"
    "resuming._SECONDS_PER_SAVE = 0; run.main()"
)


def test_a_live_run_keeps_its_folder_and_a_killed_one_resumes_bit_for_bit(tmp_path):
    overrides = [*TINY, "data.size=300", "budget.steps=200", "logger=none"]
    line = [sys.executable, "-c", EAGER, *overrides, f"hydra.run.dir={tmp_path}/cut"]
    rival = compose_settings(*overrides, "resume=cut")
    with subprocess.Popen(line, cwd=ROOT) as process:
        while not (tmp_path / "cut" / "training.state").exists():
            assert process.poll() is None
            time.sleep(0.2)
        with pytest.raises(rl.InputError, match="still going"):
            run_job(rival, tmp_path / "cut")
        process.kill()
    assert not (tmp_path / "cut" / "metrics.json").exists()
    resumed = run_job(rival, tmp_path / "cut")
    whole = run_job(compose_settings(*overrides), tmp_path / "whole")
    assert all(resumed[name] == whole[name] for name in whole if "seconds" not in name)
    first, second = (rl.load(tmp_path / name).state_dict() for name in ("whole", "cut"))
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("name", ["config.yaml", "history.csv", "figures"])
def test_a_user_s_own_files_are_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(rl.InputError, match="would overwrite"):
        run_job(compose_settings("model=kde"), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("target", ["wandb.init", "wandb.Run.log", "wandb.Run.finish"])
def test_a_failure_of_wandb_does_not_cost_the_run(target, tmp_path, monkeypatch, capsys):
    def fail(*arguments, **options):
        raise BrokenPipeError

    with monkeypatch.context() as patch:
        patch.setattr(target, fail)
        run_job(compose_settings(*TINY, "data.size=200", "budget.steps=55"), tmp_path)
    wandb.teardown()
    assert (tmp_path / "metrics.json").is_file()
    assert capsys.readouterr().err.count("goes on without it") == 1


def test_a_mistyped_option_gets_the_nearest_name():
    result = command("run", "-m", "model=kde,rnsd")
    assert result.stderr.startswith("Error: Unknown model 'rnsd'. Did you mean 'rnsde'?")
