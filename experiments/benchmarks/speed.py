"""The cost of a training step and of the library's calls."""

from functools import partial
from itertools import product
from pathlib import Path

import torch

import rnsde_lightning as rl
from experiments.benchmarks.timing import best_time
from experiments.build import build_data, build_model, compose_settings
from rnsde_lightning.models import DensityModel, Progress
from rnsde_lightning.populations import Batch
from rnsde_lightning.tensors import seeded

_STEPS = 16
_DATA = {"`modes`": ["data=modes"], "Default": []}
_PHASES = {
    "`rnsde`, denoising": ("model=rnsde", 0.5),
    "`rnsde`, Kantorovich": ("model=rnsde", 0.9),
    "`rnsde_paper`": ("model=rnsde_paper", 0.5),
}


def _prepared(*overrides: str) -> tuple[rl.RNSDE, Batch]:
    settings = compose_settings(*overrides)
    data = build_data(settings)
    model = build_model(settings, data.manifold)
    assert isinstance(model, rl.RNSDE)
    model.prepare(data.split.train, data.split.val, seeded(0))
    return model, data.split.train.draw(data.batch_size, seeded(0))


def _train(model: DensityModel, batch: Batch, share: float) -> None:
    optimizer = model.default_optimizer(model.parameters())
    optimizer.param_groups[0]["lr"] = 1e-5
    for step in range(_STEPS):
        optimizer.zero_grad()
        model.loss(batch, Progress(step, share), seeded(step))["loss"].backward()
        optimizer.step()


def step_cost(folder: Path) -> list[dict[str, str]]:
    """On like data, and on each manifold's default data, of which the coils need grid features."""
    rows = []
    for (data, chosen), (name, (model, share)) in product(_DATA.items(), _PHASES.items()):
        sphere, torus = (
            1e3
            * best_time(partial(_train, *_prepared(f"manifold={manifold}", model, *chosen), share))
            / _STEPS
            for manifold in ("sphere", "torus")
        )
        times = {"Sphere, ms": f"{sphere:.1f}", "Ring torus, ms": f"{torus:.1f}"}
        rows.append({"Data": data, "Step": name, **times, "Ratio": f"{torus / sphere:.2f}"})
    return rows


def calls(folder: Path) -> list[dict[str, str]]:
    """On the sphere, with the default model."""
    model, sphere = _prepared()[0], rl.Sphere()
    targets = build_data(compose_settings()).observations.points.float()

    def divergence(size: int) -> None:
        x = sphere.uniform(size).requires_grad_()
        torch.autograd.grad(rl.sinkhorn_divergence(sphere, x, targets[:size]), x)

    timed = {
        "`sample`": (lambda size: model.sample(size), (100, 50_000)),
        "`quick().sample`": (lambda size: model.quick().sample(size), (50_000,)),
        "`log_prob`": (lambda size: model.log_prob(targets[:size]), (10, 2000)),
        "`simulate`, 100 steps": (
            lambda size: rl.simulate(sphere, sphere.uniform(size)),
            (100, 100_000),
        ),
        "`sinkhorn_divergence` and gradient": (divergence, (500, 8000)),
    }
    return [
        {"Call": name, "Points": f"{size:,}", "Seconds": f"{best_time(partial(call, size), 2):.3g}"}
        for name, (call, sizes) in timed.items()
        for size in sizes
    ]
