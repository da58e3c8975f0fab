"""Where bfloat16 pays."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    has = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    # Intel's AVX-512 takes twice as long in bfloat16 as in float32. Only AMD has SSE4a.
    return bool(has.get("amx_bf16") or (has.get("avx512_bf16") and has.get("sse4a")))


def autocast(device: torch.device, is_wanted: bool) -> AbstractContextManager:
    is_used = is_wanted and has_fast_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16) if is_used else nullcontext()
