"""The manual's commands and code, on small budgets."""

import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import trimesh
import yaml
from scipy.spatial.transform import Rotation

import rnsde_lightning as rl
from datamodules.download import data_folder
from experiments.benchmarks import SWEEPS
from experiments.build import build_budget, build_model, compose_settings
from experiments.launch import CONF
from tests.support import ROOT, voyages

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALLER = {
    "tasks.budget.Budget.spent": lambda _, step, *__: min(1, step / 2),
    "tasks.base._TIMED_SAMPLES": 200,
    "objectives.noising._BANK_SIZE": 256,
    "models.rnsde.calibration._POINTS": 4,
    "models.rnsde.calibration._WINDOWS": 20,
    "solvers.path_density._CALIBRATION_PATHS": 128,
    "models.rnsde.scales._MOST_STEPS": 3,
    "evaluation.evaluator._NLL_POINTS": 100,
    "evaluation.evaluator._MOST_PATHS": 2,
    "evaluation.evaluator._W2_POINTS": 20,
    "evaluation.evaluator.total_mass": lambda *_: (1.0, 0.0),
    "evaluation.routes._SAMPLES": 8,
    "evaluation.dynamics._TEST_PATHS": 2,
    "plots.comparison._SAMPLES": 300,
}
# These need more than one process or a GPU. They are composed here, and run in test_launchers.py.
ELSEWHERE = re.compile("hydra/launcher|trainer=gpu|experiment=table")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def names(tmp_path, monkeypatch):
    """Goes to a folder with the files that the manual speaks of. Gives the arrays that it does."""
    for target, value in SMALLER.items():
        monkeypatch.setattr(f"rnsde_lightning.{target}", value)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs" / "examples", "docs/examples")
    random, ships = np.random.default_rng(0), voyages(12, 70)
    places = pd.DataFrame(random.normal(0, 20, (200, 2)), columns=["lat", "lon"])
    shape = trimesh.creation.icosphere(4)
    shape.export("shape.obj")
    Path("ais").mkdir()
    tables = {
        "points.csv": places,
        "other.csv": places / 2,
        "snapshots.csv": places.assign(day=places.index % 2),
        "sightings.csv": places.assign(date=pd.date_range("2020", periods=200, freq="3D")),
        "angles.csv": places.set_axis(["phi", "psi"], axis=1),
        "on_shape.csv": pd.DataFrame(shape.vertices[:200], columns=list("xyz")),
        "rotations.csv": pd.DataFrame(Rotation.random(200, 0).as_quat(), columns=list("xyzw")),
        "vectors.csv": pd.DataFrame(rl.Sphere(4).uniform(200), columns=list("abcde")),
        "ais/march.csv.gz": ships,
        "ais.csv": ships,
        "today.csv": ships[:32],
        "tracks.csv": ships.replace("ship 000", "a"),
    }
    Path("port.geojson").write_text(shapely.to_geojson(shapely.box(-31, 39, -30, 40)))
    for name, table in tables.items():
        table.to_csv(name, index=False)
    return {"lat_lon": places.to_numpy(), "xyz": shape.vertices[:200]}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_code_runs(page, names):
    for block in blocks(page, "python"):
        exec(block, names)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "bash")], ids=lambda p: p.name)
def test_the_commands_run(page, names, monkeypatch):
    lines = re.findall(
        r"(?m)^(?:python -m experiments\.|rnsde )(.*)", "".join(blocks(page, "bash"))
    )
    assert lines
    for line in lines:
        if "earthquake" in line and not (data_folder() / "quakes_all.csv").exists():
            line = re.sub(r"data=\S+", "data=spiral", line)
        # Of the lists of data and seeds, the first.
        name, *arguments = shlex.split(
            re.sub(r"((?:data|seed)=\w+),\S+", r"\1", line), comments=True
        )
        for label, mark in (("RUN", "model.ckpt"), ("SWEEP", "multirun.yaml")):
            found = max(Path().rglob(mark), key=lambda path: path.stat().st_mtime, default=Path())
            arguments = [item.replace(f"outputs/{label}", str(found.parent)) for item in arguments]
        if ELSEWHERE.search(line):
            arguments = [
                *(item.split(",")[0] for item in arguments if item != "-m"),
                "--cfg",
                "hydra",
            ]
        elif name == "run":
            arguments += ["figures=false", "logger=none"]
        monkeypatch.setattr("sys.argv", [name, *arguments])
        import_module(f"experiments.{name}").main()
    assert ELSEWHERE.search(lines[0]) or list(Path().rglob("metrics.json"))


def test_the_tables_experiments_name_real_settings(monkeypatch):
    paths = sorted((CONF / "experiment" / "table").glob("*.yaml"))
    assert {path.stem for path in paths} == {name for names in SWEEPS.values() for name in names}
    monkeypatch.setenv("RNSDE_DATA", str(data_folder()))
    for path in paths:
        swept = yaml.safe_load(path.read_text())["hydra"]["sweeper"]["params"].items()
        first = (f"{key}={str(values).split(',')[0]}" for key, values in swept)
        settings = compose_settings(f"experiment=table/{path.stem}", *first)
        assert build_budget(settings)
        assert build_model(settings, rl.Sphere())
