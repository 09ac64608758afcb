"""Which device and number format the network runs in. Boxes, scores and losses are always fp32."""

import re
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from mmunkad.errors import UserError, counted
from mmunkad.runtime.cpu import cpu_flags


@cache
def has_bf16(device_type: str) -> bool:
    """Whether the processor multiplies bf16 natively. Emulated bf16 is slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.get_device_capability()[0] >= 8
    return (
        device_type == "cpu"
        and not cpu_flags().isdisjoint({"avx512_bf16", "amx_bf16"})
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def choose_device(name: str | None) -> torch.device:
    """The device of that name; by default a CUDA GPU if there is one, and else the CPU."""
    name = str(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d*))?", name):
        raise UserError(f'the device is "{name}"; give cpu, cuda, or a GPU\'s number as in cuda:1')
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name != "cpu" and int(name.partition(":")[2] or 0) >= count:
        raise UserError(f'the device is "{name}", but PyTorch finds {counted(count, "CUDA GPU")}; give --device cpu')
    return torch.device(name)


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision not in ("auto", "fp32"):
        raise UserError(f'model.precision is "{precision}"; it must be "auto" (bf16 where it is native) or "fp32"')
    return torch.bfloat16 if precision == "auto" and has_bf16(device.type) else torch.float32


def autocast(dtype: torch.dtype, device: torch.device) -> AbstractContextManager:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def full_precision(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, enabled=False) if device.type in ("cpu", "cuda") else nullcontext()
