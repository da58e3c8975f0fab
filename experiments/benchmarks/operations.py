"""What a training step asks of a GPU: operations to launch, and values that the host waits for."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from experiments.benchmarks import Table
from experiments.benchmarks.timing import figures, time_once
from experiments.build import build_data, build_model, compose_settings
from rnsde_lightning.devices import choose_device
from rnsde_lightning.models import Progress
from rnsde_lightning.replay import Recorder, can_record, recording_with
from rnsde_lightning.tensors import seeded

#: The data, and the share of the budget that is spent.
_STEPS = {
    "Earthquakes, denoising": ("data=earthquake", 0.3),
    "Earthquakes, Kantorovich": ("data=earthquake", 0.9),
    "Ring torus, Kantorovich": ("manifold=torus", 0.9),
    "Mesh, Kantorovich": ("manifold=mesh", 0.9),
    "Snapshots": ("data=hurricane_snapshots", 0.3),
    "Routes, first 70%": ("data=hurricanes", 0.3),
    "Routes, last 30%": ("data=hurricanes", 0.9),
}
# Some steps take a further term. These many hold each kind in its usual share.
_COUNTED = 24


class _Counter(TorchDispatchMode):
    """Of the operations on one kind of device. A run of copies to the host is one read."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.kind, self.operations, self.reads, self._was_copy = device.type, 0, 0, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, result = func.overloadpacket.__name__, func(*args, **(kwargs or {}))
        given, made = (
            {leaf.device.type for leaf in tree_leaves(part) if isinstance(leaf, torch.Tensor)}
            for part in (args, result)
        )
        is_idle = func.is_view or "empty" in name or name in ("_unsafe_view", "scalar_tensor")
        if self.kind in given | made and not is_idle:
            is_copy = bool(made) and self.kind not in made
            self.reads += name in ("_local_scalar_dense", "nonzero") or is_copy > self._was_copy
            self.operations, self._was_copy = self.operations + 1, is_copy
        return result


def operations(folder: Path) -> Table:
    """Of the loss, its gradient and the optimizer. A CPU takes other routes than a GPU."""
    return [{"Step": name, **_counts(*step)} for name, step in _STEPS.items()]


def _counts(chosen: str, share: float) -> dict[str, str]:
    settings, device, cells = compose_settings(*chosen.split()), choose_device(), {}
    data = build_data(settings)
    train, val = data.split.train, data.split.val
    model = build_model(settings, data.manifold).to(device)
    model.setup(train.to(device), val.to(device), seeded(0, device=device))
    optimizer = model.default_optimizer(model.parameters())
    optimizer.param_groups[0]["lr"] = 1e-4
    batch = move_data_to_device(train.draw(data.batch_size, seeded(0)), device)

    def take_steps(recorder: Recorder | None) -> None:
        for step in range(_COUNTED):
            optimizer.zero_grad()
            with recording_with(recorder):
                loss = model.loss(batch, Progress(step, share), seeded(step, device=device))["loss"]
            # The task reads the loss too.
            loss.item()
            loss.backward()
            optimizer.step()

    ways = {"": None} | ({", replayed": Recorder(model)} if can_record(model) else {})
    for way, recorder in ways.items():
        take_steps(recorder)
        seconds = time_once(partial(take_steps, recorder))[0]
        with _Counter(device) as counter:
            take_steps(recorder)
        cells[f"Operations{way}"] = f"{counter.operations / _COUNTED:,.0f}"
        cells[f"Reads{way}"] = f"{counter.reads / _COUNTED:.1f}"
        cells[f"ms{way}"] = figures(1e3 * seconds / _COUNTED)
    return cells
