"""CUDA graphs on a CPU, for a stand-in that pretends to be a GPU but has none.

A graph keeps the operations that ran while it captured, and a replay runs just those again on the
same tensors. So, as on a GPU, Python's values are frozen and reading a tensor is an error.
"""

import sys
from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.has_just_run = [], True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.operations.append((function, args, kwargs or {}, result))
        return result

    def register_generator_state(self, generator):
        pass

    def capture_begin(self, *_, **__):
        self.waits = sys.modules["cuda_stand_in"].syncs.copy()
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        waits = sys.modules["cuda_stand_in"].syncs - self.waits
        assert not waits, f"The host waited for the GPU during a capture: {list(waits)}"

    @torch.no_grad()
    def replay(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            for function, args, kwargs, result in [] if self.has_just_run else self.operations:
                if function.is_view or torch.Tag.inplace_view in function.tags:
                    continue
                again = function(*args, **kwargs)
                for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.untyped_storage().copy_(new.untyped_storage())
        self.has_just_run = False


def install(monkeypatch):
    replaced = {"CUDAGraph": Graph, "stream": nullcontext, "is_initialized": lambda: True}
    for name in ("Stream", "graph_pool_handle", "get_sync_debug_mode", "set_sync_debug_mode"):
        replaced[name] = lambda *_: None
    for name, value in replaced.items():
        monkeypatch.setattr(torch.cuda, name, value)
