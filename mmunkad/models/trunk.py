"""A frozen vision transformer as the trunk."""

import copy
import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import timm
import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmunkad.models.precision import full_precision
from mmunkad.models.pretrained import pretrained_model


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


@MODELS.register_module()
class FrozenViT(BaseModule):
    """Maps images (B, 3, size, size) to one channels-last map: the normalised patch tokens of `layers`, side by side.

    `pretrained=False` is for a model whose checkpoint brings the weights.
    """

    def __init__(self, model_name: str, size: int, layers: Sequence[int], pretrained: bool = True) -> None:
        super().__init__()
        create: Any = pretrained_model if pretrained else timm.create_model
        self.vit: Any = create(model_name, img_size=size).requires_grad_(False).eval()
        self.layers = list(layers)
        self.out_channels = self.vit.embed_dim * len(layers)

    def init_weights(self) -> None:
        """Keep the pretrained weights."""

    @cached_property
    def digest(self) -> str:
        """Identifies the function that this trunk computes."""
        state = hashlib.sha256(repr(self.layers).encode())
        for tensor in self.vit.state_dict().values():
            state.update(tensor.cpu().contiguous().numpy().data)
        return state.hexdigest()

    @cached_property
    def _bf16_copies(self) -> dict[torch.device, nn.Module]:
        return {}

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.__dict__.pop("digest", None)
        self._bf16_copies.clear()
        super()._load_from_state_dict(*args, **kwargs)

    def _in_bf16(self, device: torch.device) -> nn.Module:
        """A copy that is cast once, where autocast would cast every weight for every image."""
        if device not in self._bf16_copies:
            vit = copy.deepcopy(self.vit).bfloat16().eval()
            if device.type == "cpu":
                for block in vit.blocks:
                    block.attn = AttentionByHead(block.attn)
            self._bf16_copies[device] = vit
        return self._bf16_copies[device]

    def forward(self, images: Tensor, dtype: torch.dtype = torch.float32) -> tuple[Tensor]:
        if images.shape[1] == self.out_channels:  # they come from the feature cache
            return (images.to(dtype),)
        vit: Any = self._in_bf16(images.device) if dtype == torch.bfloat16 else self.vit
        with full_precision(images.device):
            tokens = vit.forward_intermediates(
                images.to(dtype), self.layers, norm=True, output_fmt="NLC", intermediates_only=True
            )
        return (torch.cat(tokens, 2).unflatten(1, vit.patch_embed.grid_size).permute(0, 3, 1, 2),)
