"""The tasks and data modules under a user's own Trainer."""

import math
import time
from functools import partial

import pandas as pd
import pytest
import torch
import trimesh
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch.optim.lr_scheduler import ReduceLROnPlateau, StepLR
from torch.utils.data import DataLoader, TensorDataset

import rnsde_lightning as rl
from rnsde_lightning.models import Model
from rnsde_lightning.tasks import DensityTask, PointData, RouteTask, TrackData
from rnsde_lightning.tasks.data import require_same_manifold
from tests.support import cloud, voyages

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec|exists and)")

SPHERE = rl.Sphere()
with torch.random.fork_rng():
    torch.manual_seed(0)
    X = cloud(SPHERE, 300, 0.2)
SMALL = {"width": 16, "features": 16, "steps": 4}
WINDOWS = {"window": 12, "observed": 6, "known_every": 4}


@pytest.fixture(autouse=True)
def _quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Model, "steps_per_validation", 10)


def density(kind=DensityTask, **options):
    model = rl.RNSDE(SPHERE, **SMALL, sinkhorn=rl.SinkhornSettings(batch_size=16))
    return kind(model, **options), PointData(X, SPHERE, batch_size=64, batches_per_epoch=8)


def routes():
    data = TrackData(voyages(12, 30), SPHERE, **WINDOWS, batch_size=16, batches_per_epoch=8)
    return RouteTask(rl.RouteRNSDE(SPHERE, width=16, members=1)), data


def trainer_with(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    settings = quiet | {"enable_checkpointing": saves, "accelerator": "cpu"} | options
    return Trainer(callbacks=list(callbacks), **settings)


def fit(task, data, *callbacks, ckpt_path=None, **options):
    trainer = trainer_with(*callbacks, **options)
    trainer.fit(task, data, ckpt_path=ckpt_path)
    return trainer


def are_equal(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return first.layout == second.layout and all(torch.equal(a, b) for a, b in pairs)


class Rates(Callback):
    def __init__(self):
        self.seen = []

    def on_before_optimizer_step(self, trainer, task, optimizer):
        self.seen.append(optimizer.param_groups[0]["lr"])


def test_a_default_trainer_ends_on_the_model_of_fit_and_saves_it(tmp_path):
    task = DensityTask(rl.RNSDE(SPHERE, **SMALL, warm_start=1))
    data = PointData(X, SPHERE, test_share=0, batches_per_epoch=7)
    trainer = Trainer(max_steps=25, callbacks=[EarlyStopping("val/nll", patience=9)])
    trainer.fit(task, datamodule=data)
    expected = rl.fit(X, SPHERE, steps=25, model=rl.RNSDE(SPHERE, **SMALL, warm_start=1))
    (saved,) = tmp_path.glob("lightning_logs/*/checkpoints/*.ckpt")
    assert are_equal(task.model, expected)
    assert are_equal(rl.load(saved), expected)
    assert are_equal(DensityTask.load_from_checkpoint(saved, weights_only=True).model, expected)


@pytest.mark.parametrize("make", [density, routes])
def test_metrics_are_logged_and_the_best_checkpoint_holds_the_validated_weights(make):
    (task, data), logger = make(), CSVLogger("logs")
    name = task.validation_name
    best = ModelCheckpoint(monitor=name, mode="max")
    trainer = fit(task, data, best, max_steps=24, logger=logger, log_every_n_steps=4)
    curves = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert curves.dropna(subset=name)["step"].tolist() == [7, 15, 23]
    assert set(curves.dropna(subset="train/loss")["step"]) == set(range(3, 24, 4))
    worst, last = curves[name].max(), curves[name].dropna().iloc[-1]
    assert worst > last
    assert trainer.validate(task, data, verbose=False) == [{name: pytest.approx(last)}]
    loaded = type(task)(rl.load(best.best_model_path))
    assert loaded.validation_losses(data.split.val).mean() == pytest.approx(worst)
    found = trainer_with().validate(make()[0], data, best.best_model_path, verbose=False)
    assert found == [{name: pytest.approx(worst)}]


def test_early_stopping_and_should_stop_leave_a_calibrated_average(monkeypatch):
    calibrated = []
    monkeypatch.setattr(rl.RNSDE, "calibrate", lambda *_: calibrated.append(task.step))
    task, data = density()
    stopping = EarlyStopping("val/nll", min_delta=100, patience=2)
    assert fit(task, data, stopping, max_steps=2000).global_step == 24
    task, steps = density(optimizer=partial(torch.optim.Adam, lr=1.0))[0], []

    def stop(trainer, *_):
        trainer.should_stop = trainer.global_step == 5

    def note(_, task, *__):
        steps.append(torch.nn.utils.parameters_to_vector(task.parameters()).detach())

    watch = LambdaCallback(on_train_batch_end=lambda *a: (note(*a), stop(*a)))
    fit(task, data, watch, max_steps=2000)
    assert calibrated == [24, 5]
    mean = steps[0]
    for step, weights in enumerate(steps, 1):
        mean = mean.lerp(weights, 50 / (49 + step))
    final = torch.nn.utils.parameters_to_vector(task.parameters())
    assert torch.allclose(final, mean, atol=1e-6)
    assert not torch.allclose(final, steps[-1], atol=1e-4)


@pytest.mark.parametrize(
    "limits",
    [
        {"max_steps": 8},
        {"max_epochs": 1},
        {"max_epochs": 2, "accumulate_grad_batches": 2},
        {"max_steps": 8, "max_time": "00:01:00:00", "val_check_interval": 20},
    ],
)
def test_the_schedule_follows_the_trainer_s_limit(limits):
    fit(*density(), rates := Rates(), **limits)
    expected = [6e-3 * (k + 1) / 100 * (1 + math.cos(math.pi * k / 8)) / 2 for k in range(8)]
    assert rates.seen == pytest.approx(expected)


def test_the_schedule_follows_max_time(monkeypatch):
    now = [0.0]
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: now[0])
    tick = LambdaCallback(on_train_batch_start=lambda *_: now.__setitem__(0, now[0] + 1))
    task, data = density()
    fit(task, data, rates := Rates(), tick, max_time={"seconds": 8})
    # The model keeps a share of the time for its calibration.
    shares = [k / 8 / (1 - task.model.calibration_share) for k in range(8)]
    expected = [3e-5 * (k + 1) * (1 + math.cos(math.pi * s)) for k, s in enumerate(shares) if s < 1]
    assert rates.seen == pytest.approx(expected)


def test_a_budget_in_seconds_leaves_time_for_the_last_check_and_calibration(monkeypatch):
    now, (task, data) = [0.0], density()
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def taking(seconds, call):
        def slow(*arguments):
            now[0] += seconds
            return call(*arguments)

        return slow

    task.budget, checks = rl.Budget(seconds=40), task.model.calibration_checks
    task.validation_losses = taking(2, task.validation_losses)
    task.model.calibrate = taking(2 * checks, task.model.calibrate)
    fit(task, data, LambdaCallback(on_train_batch_start=taking(1, lambda *_: None)))
    assert 36 <= now[0] <= 40


class OwnOptimizers(DensityTask):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 6e-3)
        return [optimizer], [{"scheduler": StepLR(optimizer, 8, 0.5), "interval": "step"}]


@pytest.mark.parametrize(
    ("options", "halvings"),
    [
        ({"scheduler": partial(StepLR, step_size=8, gamma=0.5)}, [0, 1, 2]),
        ({"kind": OwnOptimizers}, [0, 1, 2]),
        (
            {
                "scheduler": partial(
                    ReduceLROnPlateau, factor=0.5, patience=0, threshold=9, threshold_mode="abs"
                )
            },
            [0, 0, 1],
        ),
    ],
)
def test_a_user_s_scheduler_sets_the_rate(options, halvings):
    fit(*density(**options), rates := Rates(), max_epochs=3)
    assert rates.seen == pytest.approx([6e-3 / 2**k for k in halvings for _ in range(8)])


@pytest.mark.parametrize(
    ("make", "limit", "when"),
    [
        (density, {"max_steps": 20}, {"every_n_train_steps": 5}),
        (density, {"max_steps": 20}, {"every_n_train_steps": 8}),
        (density, {"max_steps": 20}, {"save_on_train_epoch_end": False}),
        (density, {"max_epochs": 3}, {}),
        (density, {"max_steps": 12, "accumulate_grad_batches": 2}, {}),
        (routes, {"max_steps": 20}, {}),
    ],
)
def test_ckpt_path_resumes_to_the_same_weights(make, limit, when, tmp_path):
    def callbacks(folder):
        saver = ModelCheckpoint(tmp_path / folder, "{step:02}", save_top_k=-1, **when)
        return saver, EarlyStopping(whole.validation_name, min_delta=1e6, patience=9)

    whole, data = make()
    trainer = fit(whole, data, *callbacks("all"), **limit)
    for path in sorted(tmp_path.glob("all/*.ckpt"))[:2]:
        task, data = make()
        model = task.model
        resumed = fit(task, data, *callbacks("all"), ckpt_path=path, **limit)
        assert are_equal(model, whole.model)
        assert [row["step"] for row in task.history] == [row["step"] for row in whole.history]
        assert resumed.current_epoch == trainer.current_epoch
        if not when:
            waits = (each.early_stopping_callback.wait_count for each in (resumed, trainer))
            assert len(set(waits)) == 1


def test_under_mixed_precision_the_geometry_is_as_in_float32():
    (plain, data), (mixed, _) = density(), density()
    options = {"max_steps": 12, "gradient_clip_val": 0.1}
    fit(plain, data, **options)
    fit(mixed, data, precision="bf16-mixed", **options)
    assert are_equal(plain.model, mixed.model)
    with pytest.raises(rl.InputError, match="32-true, bf16-mixed"):
        fit(*density(), precision="bf16-true", max_steps=1)


def test_gradients_are_clipped_and_accumulated_over_different_batches():
    sgd, batches, weights = partial(torch.optim.SGD, lr=100.0), [], []

    def note(_, task, batch, index):
        batches.append(batch.rows)
        weights.append(torch.nn.utils.parameters_to_vector(task.parameters()).detach())

    options = {"max_steps": 2, "gradient_clip_val": 1e-3, "accumulate_grad_batches": 2}
    fit(*density(optimizer=sgd), LambdaCallback(on_train_batch_start=note), **options)
    assert len(torch.cat(batches).unique(dim=0)) == 4
    assert (weights[1] - weights[0]).norm() == 0
    assert (weights[2] - weights[0]).norm() == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize("has_val", [False, True])
def test_a_user_s_loader_trains_and_the_validation_points_stay_out(has_val, monkeypatch):
    task, batches, loss = density()[0], [], rl.RNSDE.loss
    monkeypatch.setattr(rl.RNSDE, "loss", lambda *a: batches.append(a[1]) or loss(*a))
    rows = X[:250].double()
    train = DataLoader(TensorDataset(rows) if has_val else rows, 64, shuffle=True)
    val = DataLoader(X[250:], 16) if has_val else None
    trainer = trainer_with(EarlyStopping("val/nll"), max_epochs=3)
    trainer.fit(task, train, val)
    (points,) = task.split.train.points
    assert (len(points), len(task.split.val)) == ((250, 50) if has_val else (225, 25))
    assert len(batches) == 12
    assert all(torch.allclose(points[batch.rows], batch.points, atol=1e-6) for batch in batches)
    expected = task.validation_losses(task.split.val).mean()
    assert trainer.callback_metrics["val/nll"] == pytest.approx(expected)
    assert trainer.validate(task, val, verbose=False) == [{"val/nll": pytest.approx(expected)}]


def test_a_model_without_steps_fits_saves_and_scores_whatever_it_is_given(monkeypatch):
    monkeypatch.setattr("rnsde_lightning.evaluation.evaluator.total_mass", lambda *_: (1.0, 0.0))
    task, data = DensityTask(rl.KDE(SPHERE)), PointData(X, SPHERE)
    trainer = fit(task, data, best := ModelCheckpoint(monitor="val/nll"), max_steps=2000)
    assert trainer.global_step == 1
    model, other = rl.load(best.best_model_path), cloud(SPHERE, 20, 0.1, X[:1])
    for source, x in ((data, data.split.test.points[0]), (DataLoader(other, 7), other)):
        (scores,) = trainer.test(task, source, verbose=False)
        assert scores["test/nll"] == pytest.approx(-float(model.log_prob(x).mean()), abs=1e-4)
    trainer = trainer_with(max_steps=1)
    trainer.fit(DensityTask(rl.KDE(SPHERE)), data.train_dataloader(), DataLoader(other, 7))
    assert torch.allclose(trainer.lightning_module.split.val.points[0], other, atol=1e-6)


def test_a_mesh_is_not_taken_for_a_moved_copy():
    shape = trimesh.creation.icosphere(1)
    vertices, faces = torch.tensor(shape.vertices), torch.tensor(shape.faces)
    here, same, moved = (rl.Mesh(vertices + shift, faces) for shift in (0, 0, 1))
    require_same_manifold(here, same)
    with pytest.raises(rl.InputError, match="on another"):
        require_same_manifold(here, moved)


def test_a_fitted_route_model_trains_on_with_its_own_window():
    task, data = routes()
    fit(task, data, max_steps=2)
    before = torch.nn.utils.parameters_to_vector(task.parameters()).detach()
    more = TrackData(voyages(12, 30, seed=1), SPHERE, batch_size=16)
    fit(RouteTask(task.model), more, max_steps=2)
    after = torch.nn.utils.parameters_to_vector(task.parameters())
    assert tuple(more.split.train.windowing) == tuple(WINDOWS.values())
    assert 0 < (after - before).norm() < 0.01 * before.norm()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: PointData(rl.SO3().uniform(50), rl.SO3()), "data is on another"),
        (lambda: DataLoader(TensorDataset(X, X), 8), "points alone"),
        (lambda: DataLoader(2 * X, 8), "do not lie on"),
        (lambda: routes()[1], "does not learn from"),
    ],
)
def test_the_wrong_data_is_refused(data, message):
    with pytest.raises(rl.InputError, match=message):
        fit(density()[0], data(), max_steps=1)
