import json
import resource
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import rnsde_lightning as rl
from tests.support import ROOT, command

RELEASED = sorted((ROOT / "tests" / "checkpoints").glob("format_?/*.ckpt"))
ROUTES = sorted((ROOT / "tests" / "checkpoints").glob("*/routes/*.ckpt"))


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_released_checkpoints_give_their_recorded_outputs(path):
    expected, model = json.loads(path.with_suffix(".json").read_text()), rl.load(path, "cpu")
    found = model.log_prob(model.manifold.from_coordinates(expected["coordinates"]), paths=2048)
    assert found.tolist() == pytest.approx(expected["log_prob"], abs=0.25)
    mean = model.manifold.embed(model.sample(5000, seed=0)).mean(0)
    assert mean.tolist() == pytest.approx(expected["embedded_mean"], abs=0.04)


@pytest.mark.parametrize("path", ROUTES, ids=lambda path: f"{path.parent.parent.name}/{path.stem}")
def test_released_route_checkpoints_give_their_recorded_paths(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    known, at = (pd.DataFrame(expected[name]) for name in ("known", "at"))
    found = rl.load(path, "cpu").predict(known, at, samples=4000).groupby("time")[["lat", "lon"]]
    slack = 0.1 * np.array(expected["sd"]) + 1e-3
    assert (abs(found.mean().to_numpy() - expected["mean"]) < slack).all()
    assert (abs(found.std().to_numpy() - expected["sd"]) < slack).all()


def test_a_run_that_was_interrupted_under_format_1_resumes(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "checkpoints" / "format_1_run", tmp_path / "run")
    result = command("run", f"resume={folder}")
    assert result.returncode == 0, result.stderr
    assert json.loads((folder / "metrics.json").read_text())["test/mass"] == pytest.approx(
        1, abs=0.1
    )
    assert pd.read_csv(folder / "history.csv")["step"].tolist() == [50, 100, 120]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved, mark: saved | {"format_version": 99}, "version 99.*Upgrade"),
        (lambda saved, mark: saved["state_dict"], "not a checkpoint"),
        (lambda saved, mark: saved | {"extra": Trap(mark)}, "not a checkpoint"),
        (
            lambda saved, mark: saved | {"manifold": {"name": "os.system", "settings": {}}},
            "not a checkpoint",
        ),
        (lambda saved, mark: saved | {"model": saved["model"] | {"name": "os.system"}}, "no model"),
        (lambda saved, mark: saved | {"state_dict": {}}, "no model"),
    ],
)
def test_foreign_checkpoints_are_refused_and_run_nothing(change, message, tmp_path):
    mark, path = tmp_path / "ran", tmp_path / "model.ckpt"
    torch.save(change(torch.load(RELEASED[0], weights_only=True), mark), path)
    with pytest.raises(rl.InputError, match=message):
        rl.load(path)
    assert not mark.exists()


def test_truncated_and_missing_checkpoints_are_refused(tmp_path):
    with pytest.raises(rl.InputError, match="no checkpoint"):
        rl.load(tmp_path)
    (tmp_path / "model.ckpt").write_bytes(RELEASED[0].read_bytes()[:2000])
    with pytest.raises(rl.InputError, match="damaged"):
        rl.load(tmp_path)


def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path):
    model, path = rl.load(RELEASED[0]), tmp_path / "model.ckpt"
    model.save(path)
    before = path.read_bytes()

    # The system refuses to grow a file past this, as it does on a full disk.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
