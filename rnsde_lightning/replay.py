"""Recording a loss and its gradient as CUDA graphs, so that a step is a few launches.

A step is thousands of small operations, and a GPU runs each sooner than Python can launch the next.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Generator, Tensor, nn
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_leaves, tree_map_only

Result = TypeVar("Result")
Terms = dict[str, Tensor]

#: The label that a profile gives to the work of `on_host`.
ON_HOST = "on_host"

_RECORDER: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)
_CAPTURE: ContextVar["_Recording | None"] = ContextVar("capture", default=None)
_IS_RECORDED = ContextVar("is_recorded", default=False)
_KNOWN_CODE = ("rnsde_lightning.", "torch.nn.", "geoopt.")


def replayed(function: Callable[..., Terms], *arguments: Any) -> Terms:
    """`function(*arguments)`, which a `Recorder` may replay in place of running it.

    Args:
        function: It gives scalars by name, and only "loss" needs a gradient. Apart from the model's
            weights and buffers, all that changes between calls must be among the arguments.
        arguments: Tensors, which may be in tuples, a generator, and hashable values. Each set of
            shapes and values gets its own recording.
    """
    recorder = _RECORDER.get()
    return recorder.call(function, arguments) if recorder else function(*arguments)


def on_host(function: Callable[..., Result], *arguments: Any) -> Result:
    """Runs `function` on the CPU without a graph, and gives its tensors on the arguments' device.

    It suits small loops that read their own results. The host waits for the GPU only once, and a
    recording calls the function again at every replay. Its results must keep their shapes.
    """
    device = next(leaf.device for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor))
    if device.type == "cpu":
        return torch.no_grad()(function)(*arguments)

    @torch.no_grad()
    def call() -> Result:
        copies = _moved(arguments, torch.device("cpu"))
        torch.cuda.synchronize(device)
        with _set(_IS_RECORDED, False), torch.profiler.record_function(ON_HOST):
            return function(*copies)

    recording = _CAPTURE.get()
    return recording.pause_for(call) if recording else _moved(call(), device)


def recording_with(recorder: "Recorder | None") -> AbstractContextManager:
    """A block in which `replayed` uses this recorder."""
    return _set(_RECORDER, recorder)


def is_recorded() -> bool:
    """Whether the code that asks may be replayed, and so should not branch on tensors' values."""
    return _IS_RECORDED.get()


def can_record(model: Any) -> bool:
    """Whether the model is on a GPU and is all ours. Users' code may keep state in Python."""
    parts = [*model.modules(), *model.manifold.factors, getattr(model, "solver", model)]
    is_known = all(type(part).__module__.startswith(_KNOWN_CODE) for part in parts)
    return is_known and model.device.type == "cuda" and torch.cuda.is_initialized()


class Recorder:
    """Keeps the recordings of one model's `replayed` calls while it trains."""

    def __init__(self, model: nn.Module) -> None:
        self._caller, self._calls = _Caller(model), Counter[Hashable]()
        self._weights = dict(self._caller.named_parameters())
        # A callback may change a setting, and a recording would go on with the old one.
        self._settings = [
            (vars(module), name)
            for module in model.modules()
            for name, value in vars(module).items()
            if name[0] != "_" and (isinstance(value, int | float | str) or _is_record(value))
        ]
        #: None marks a call that reads from the GPU, and so cannot be recorded.
        self.recordings: dict[Hashable, _Recording | None] = {}
        self._device = next(model.parameters()).device
        self._stream, self._pool = torch.cuda.Stream(self._device), torch.cuda.graph_pool_handle()

    def call(self, function: Callable[..., Terms], arguments: tuple) -> Terms:
        key = (
            function.__code__,
            *map(_signature, tree_leaves(arguments)),
            *(settings[name] for settings, name in self._settings),
            *(weights.requires_grad and weights.data_ptr() for weights in self._weights.values()),
        )
        if key in self.recordings:
            recording = self.recordings[key]
            return recording.replay(arguments).as_terms() if recording else function(*arguments)
        self._calls[key] += 1
        with _set(_IS_RECORDED, True):
            return self._prepare(key, function, arguments)

    def _prepare(self, key: Hashable, function: Callable[..., Terms], arguments: tuple) -> Terms:
        """The first call of a kind fills caches, the second is a trial, and the third records."""
        if self._calls[key] == 1:
            return function(*arguments)
        work = partial(self._differentiate, function)
        with self._on_own_stream():
            if self._calls[key] == 2:
                with _host_reads() as reads:
                    result = work(*arguments)
                if reads:
                    self.recordings[key] = None
            else:
                self.recordings[key] = recording = _Recording(self._device, self._pool)
                result = recording.record(work, arguments)
        return result.as_terms()

    def _differentiate(self, function: Callable[..., Terms], *arguments: Any) -> "_Result":
        # The weights' own gradient nodes belong to the default stream, which cannot be captured.
        aliases = {n: w.detach().requires_grad_(w.requires_grad) for n, w in self._weights.items()}
        terms = torch.func.functional_call(self._caller, aliases, (function, arguments))
        names = [name for name, alias in aliases.items() if alias.requires_grad]
        slopes = torch.autograd.grad(terms["loss"], [aliases[n] for n in names], allow_unused=True)
        used = {name: slope for name, slope in zip(names, slopes, strict=True) if slope is not None}
        parts = [*terms.values(), *used.values()]
        packed = torch.cat([part.detach().float().flatten() for part in parts])
        return _Result(list(terms), [self._weights[name] for name in used], packed)

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.synchronize(self._device)


class _Result:
    """The terms of a loss and then its gradients in the `weights`, all in one flat tensor."""

    def __init__(self, names: list[str], weights: list[nn.Parameter], packed: Tensor) -> None:
        self.names, self.weights, self.packed = names, weights, packed

    def as_terms(self) -> Terms:
        packed, count = self.packed.clone(), len(self.names)
        terms = dict(zip(self.names, packed[:count], strict=True))
        return terms | {"loss": _KnownGradient.apply(terms["loss"], packed[count:], *self.weights)}


class _Recording:
    """Graphs, and between them the calls that `on_host` makes."""

    def __init__(self, device: torch.device, pool: Any) -> None:
        self._device, self._pool = device, pool
        self._parts: list[Callable[[], object]] = []

    def record(self, work: Callable[..., _Result], arguments: tuple) -> _Result:
        """Each graph is also run as it ends, so the result is real."""
        own = tree_map_only(Tensor, torch.clone, arguments)
        own = tree_map_only(Generator, lambda g: Generator(g.device).set_state(g.get_state()), own)
        self._inputs = tree_leaves(own)
        self._begin()
        with _set(_CAPTURE, self):
            self._result = work(*own)
        self._end()
        _copy_states(self._inputs, tree_leaves(arguments))
        return self._result

    def replay(self, arguments: tuple) -> _Result:
        given = tree_leaves(arguments)
        _copy_tensors(given, self._inputs)
        _copy_states(given, self._inputs)
        for part in self._parts:
            part()
        _copy_states(self._inputs, given)
        return self._result

    def pause_for(self, call: Callable[[], Result]) -> Result:
        self._end()
        results = _moved(call(), self._device)
        self._parts.append(lambda: _copy_tensors(tree_leaves(call()), tree_leaves(results)))
        self._begin()
        return results

    def _begin(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        for leaf in self._inputs:
            if isinstance(leaf, Generator):
                self._graph.register_generator_state(leaf)
        self._graph.capture_begin(self._pool, capture_error_mode="thread_local")

    def _end(self) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            self._graph.capture_end()
        self._parts.append(self._graph.replay)
        self._graph.replay()


class _Caller(nn.Module):
    """Lets `functional_call` run any function of the model."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[..., Terms], arguments: tuple) -> Terms:
        return function(*arguments)


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, gradient: Tensor, *weights: Tensor) -> Tensor:
        context.gradient, context.shapes = gradient, [each.shape for each in weights]
        return value.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        parts = (context.gradient * slope).split([shape.numel() for shape in context.shapes])
        return None, None, *map(Tensor.view, parts, context.shapes)


@contextmanager
def _host_reads() -> Iterator[list[str]]:
    """Afterwards, the list has the places at which the block made the host wait for the GPU."""
    places: list[str] = []
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    waits = (each for each in caught if "called a sync" in str(each.message))
    # The wait in `on_host` is no obstacle.
    places += [f"{w.filename}:{w.lineno}" for w in waits if w.filename != torch.cuda.__file__]


@contextmanager
def _set(variable: ContextVar, value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _is_record(value: Any) -> bool:
    return is_dataclass(value) and all(isinstance(v, int | float) for v in vars(value).values())


def _signature(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return Generator if isinstance(leaf, Generator) else leaf


def _moved(tensors: Any, device: torch.device) -> Any:
    return tree_map_only(Tensor, lambda t: t.detach().to(device, non_blocking=True), tensors)


def _copy_tensors(sources: list[Any], targets: list[Any]) -> None:
    for source, target in zip(sources, targets, strict=True):
        if isinstance(source, Tensor):
            target.copy_(source, non_blocking=True)


def _copy_states(sources: list[Any], targets: list[Any]) -> None:
    for source, target in zip(sources, targets, strict=True):
        if isinstance(source, Generator):
            target.set_state(source.get_state())
