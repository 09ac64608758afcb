"""A vision transformer's attention for CPUs with bf16."""

from typing import Any

import torch
from torch import Tensor, nn

from mmunkad.runtime.cpu import cpu_flags


def beats_fused_attention(device: torch.device) -> bool:
    """PyTorch's own kernel is the faster one on a GPU, and from release 2.6 on a CPU with Intel's AMX."""
    return device.type == "cpu" and not ("amx_bf16" in cpu_flags() and torch.__version__ >= "2.6")


class AttentionByHead(nn.Module):
    """timm's attention as plain products, one head at a time.

    On a CPU in bf16 these reach oneDNN and stay in cache, which PyTorch's fused attention kernel does not.
    """

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.qkv, self.proj = attention.qkv, attention.proj
        self.heads, self.scale = attention.num_heads, attention.scale

    def forward(self, tokens: Tensor, **_unused: Any) -> Tensor:
        mixed = []
        for image in self.qkv(tokens).unflatten(2, (3, self.heads, -1)):
            queries, keys, values = image.permute(1, 2, 0, 3)
            heads = zip(queries * self.scale, keys, values, strict=True)
            mixed.append(torch.cat([(q @ k.T).softmax(1) @ v for q, k, v in heads], 1))
        return self.proj(torch.stack(mixed))
