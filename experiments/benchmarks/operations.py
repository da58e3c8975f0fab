"""What a training step asks of a GPU: operations to launch, and values that the host waits for."""

from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning.utilities import move_data_to_device
from torch.utils._python_dispatch import TorchDispatchMode

from experiments.benchmarks import Table
from experiments.benchmarks.timing import figures, time_once
from experiments.build import build_data, build_model, compose_settings
from rnsde_lightning.devices import choose_device
from rnsde_lightning.models import Progress
from rnsde_lightning.replay import ON_HOST, Recorder, can_record, recording_with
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
    """Work that is handed to the host counts as one read, and as no operations."""

    def __init__(self) -> None:
        super().__init__()
        self.operations = self.reads = 0
        self._labels: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        is_idle = func.is_view or "empty" in name or name in ("_unsafe_view", "scalar_tensor")
        if name.startswith("_record_function_enter"):
            self._labels.append(args[0])
            self.reads += args[0] == ON_HOST
        elif name == "_record_function_exit":
            self._labels.pop()
        elif not is_idle and ON_HOST not in self._labels:
            is_read = name in ("_local_scalar_dense", "nonzero")
            self.reads, self.operations = self.reads + is_read, self.operations + (not is_read)
        return func(*args, **(kwargs or {}))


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
        with _Counter() as counter:
            take_steps(recorder)
        cells[f"Operations{way}"] = f"{counter.operations / _COUNTED:,.0f}"
        cells[f"Reads{way}"] = f"{counter.reads / _COUNTED:.1f}"
        cells[f"ms{way}"] = figures(1e3 * seconds / _COUNTED)
    return cells
