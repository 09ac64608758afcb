"""Weights that are computed from a module's own, such as a cast or a folded copy."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")


class WeightCache(nn.Module):
    """Keeps each result for as long as its sources neither change nor need a gradient."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: dict[Hashable, tuple[list, Any]] = {}

    def train(self, mode: bool = True) -> "WeightCache":
        if mode != self.training:  # fused optimisers and weight averaging change weights without counting a version
            self._kept.clear()
        return super().train(mode)

    def forward(self, key: Hashable, sources: Sequence[Tensor], dtype: torch.dtype, compute: Callable[[], T]) -> T:
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in sources):
            self._kept.pop(key, None)
            return compute()
        version = [dtype, torch.is_inference_mode_enabled(), *((x.data_ptr(), x._version) for x in sources)]
        if key not in self._kept or self._kept[key][0] != version:
            self._kept[key] = version, compute()
        return self._kept[key][1]
