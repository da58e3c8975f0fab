import sys

import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.utilities import move_data_to_device
from torch.testing import assert_close

import rnsde_lightning as rl
from experiments.build import build_data, build_model, compose_settings
from rnsde_lightning.models import Progress, RouteModel
from rnsde_lightning.replay import Recorder, recording_with
from rnsde_lightning.tasks import Budget, make_trainer, train
from rnsde_lightning.tensors import seeded
from tests import graph_stand_in
from tests.support import cloud, manifold_named, models_of, options, voyages

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
SPHERE = rl.Sphere()


@pytest.mark.parametrize("name", options("manifold"))
def test_results_stay_on_the_gpu_and_match_the_cpu(name):
    manifold = manifold_named(name)
    x, y = manifold.reference(300), cloud(manifold, 300, 0.3)
    on_gpu = rl.sinkhorn_divergence(manifold, x.cuda(), y.cuda())
    assert_close(on_gpu, rl.sinkhorn_divergence(manifold, x, y).cuda(), rtol=1e-3, atol=0)
    offered = {"chart_euler": manifold.atlas, "frame_bundle": manifold.has_transport}
    for solver in (name for name in options("solver") if offered.get(name, True)):
        assert rl.simulate(manifold, x.cuda(), steps=3, solver=solver).end.is_cuda
    model = rl.fit(y.cuda(), manifold, steps=20, progress_bar=False)
    assert model.sample(5).is_cuda
    assert model.log_prob(y[:5]).device == y.device


@pytest.mark.parametrize("name", models_of(RouteModel))
def test_route_models_train_and_predict_on_the_gpu(name):
    ships, model = (
        voyages(30, 70),
        build_model(compose_settings("data=lanes", f"model={name}"), rl.Sphere()),
    )
    assert rl.fit_routes(ships, rl.Sphere(), steps=5, model=model).device.type == "cuda"
    found = model.predict(ships[:32], ships[32:33])
    assert found["lat"].mean() == pytest.approx(ships["lat"][32], abs=0.5)


@pytest.mark.parametrize("size", [200, 1100, 2100])
def test_sinkhorn_on_the_gpu_matches_the_cpu(size, monkeypatch):
    monkeypatch.setattr("rnsde_lightning.transport.gibbs._GPU_FEWEST_GROUPED", 0)
    cost = SPHERE.cost(SPHERE.uniform(size), cloud(SPHERE, size, 0.5))
    found, expected = rl.sinkhorn(cost.cuda(), 0.01, 1e-4), rl.sinkhorn(cost, 0.01, 1e-4)
    assert found.converged
    assert found.f.is_cuda
    assert_close(found.value, expected.value.cuda(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("most_entries", [2**27, 2**18])
def test_a_large_divergence_and_its_gradient_match_the_cpu(most_entries, monkeypatch):
    monkeypatch.setattr("rnsde_lightning.transport.potential._GPU_MOST_ENTRIES", most_entries)
    x, y, results = cloud(SPHERE, 1200, 0.5), cloud(SPHERE, 1100, 0.2), []
    for device in ("cpu", "cuda"):
        leaf = x.to(device).requires_grad_()
        value = rl.sinkhorn_divergence(SPHERE, leaf, y.to(device), 0.02)
        results.append((value.item(), torch.autograd.grad(value, leaf)[0].cpu()))
    (expected, slope), (found, found_slope) = results
    assert found == pytest.approx(expected, rel=1e-3)
    assert (found_slope - slope).norm() < 0.01 * slope.norm()


@pytest.fixture
def graphs(monkeypatch):
    if "cuda_stand_in" in sys.modules:
        graph_stand_in.install(monkeypatch)


SMALL = "data.size=300 data.batch_size=64 sinkhorn.batch_size=32"


@pytest.mark.parametrize(
    "overrides",
    [
        SMALL,
        f"{SMALL} manifold=torus",
        f"{SMALL} manifold=mesh",
        f"{SMALL} manifold=stiefel",
        f"{SMALL} model=rnsde_paper model.steps=1",
        *(f"data.size=300 model={name}" for name in ("flow_matching", "mcnf", "rcpm")),
        "data=lanes data.size=30 data.batch_size=32 model.steps=3",
        "manifold=flat_torus data=double_well task=dynamics data.size=20 data.batch_size=32",
    ],
)
@pytest.mark.usefixtures("graphs")
def test_a_replayed_step_has_the_loss_and_gradient_of_a_plain_one(overrides):
    settings = compose_settings(*overrides.split())
    data = build_data(settings)
    model, split = build_model(settings, data.manifold).to("cuda"), data.split
    model.setup(split.train.to("cuda"), split.val.to("cuda"), seeded(0, device="cuda"))
    recorder = Recorder(model)

    def step(index, recorder):
        batch = move_data_to_device(split.train.draw(data.batch_size, seeded(index)), "cuda")
        model.zero_grad()
        with recording_with(recorder):
            loss = model.loss(batch, Progress(12, 0.9), seeded(index, device="cuda"))["loss"]
        (3 * loss).backward()
        slopes = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
        return loss.item(), torch.cat(slopes)

    for index in range(4):
        step(index, recorder)
        with torch.no_grad():
            for weights in model.parameters():
                weights += 0.01 * torch.randn_like(weights)
    assert recorder.recordings
    assert all(recorder.recordings.values())
    # An idle recorder takes the same branches, but runs its first call as it is.
    (found, found_slope), (expected, slope) = step(4, recorder), step(4, Recorder(model))
    assert found == pytest.approx(expected, rel=1e-3)
    assert (found_slope - slope).norm() < 0.02 * slope.norm()


@pytest.mark.usefixtures("graphs")
def test_training_by_replay_follows_a_setting_that_a_callback_changes():
    class Reweigh(Callback):
        def on_train_batch_end(self, trainer, task, *_):
            recorded.append(bool(task.recorder and task.recorder.recordings))
            task.model.objective.weight = 1.0 if task.step < 6 else 100.0

    data, losses, recorded = rl.PointData(cloud(SPHERE, 300, 0.3), SPHERE, batch_size=64), [], []
    for cuda_graphs in (False, True):
        model = rl.RNSDE(SPHERE, steps=2, width=16, warm_start=0.01)
        task = rl.DensityTask(model, Budget(12), cuda_graphs=cuda_graphs)
        train(task, data, make_trainer("cuda", False, callbacks=[Reweigh()]))
        losses.append(task.history[-1]["train/loss"])
    assert (recorded[11], recorded[-1]) == (False, True)
    assert losses[1] == pytest.approx(losses[0], rel=0.01)


@pytest.mark.usefixtures("graphs")
def test_a_user_s_own_network_runs_at_every_step():
    @rl.register
    class Counting(torch.nn.Linear):
        calls = 0

        def forward(self, t, x):
            Counting.calls += torch.is_grad_enabled()
            return super().forward(x)

    x = cloud(SPHERE, 300, 0.3).cuda()
    rl.fit(x, SPHERE, steps=10, drift=Counting(3, 3), warm_start=1, progress_bar=False)
    assert Counting.calls >= 10
