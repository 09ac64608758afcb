"""The one switch for all fast paths."""

import torch
from torch import nn


class FastPath:
    """Marks a module with a quicker way to its base class's result. It takes that way only while `fast` is true."""

    fast = True


def set_fast_paths(model: nn.Module, enabled: bool) -> None:
    layout = torch.channels_last if enabled else torch.contiguous_format
    for module in model.modules():
        if isinstance(module, FastPath):
            module.fast = enabled
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=layout)
