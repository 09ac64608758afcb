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

from mmunkad.cache.features import CachedFeatures
from mmunkad.errors import UserError
from mmunkad.models.fast.attention import AttentionByHead, beats_fused_attention
from mmunkad.models.precision import full_precision
from mmunkad.models.pretrained import pretrained_model


@MODELS.register_module()
class FrozenViT(BaseModule):
    """Maps images (B, 3, size, size) to one channels-last map: the normalised patch tokens of `layers`, side by side.

    `pretrained=False` is for a model whose checkpoint brings the weights. `dynamic_img_size` is timm's.
    """

    def __init__(
        self, model_name: str, size: int, layers: Sequence[int], pretrained: bool = True, dynamic_img_size: bool = False
    ) -> None:
        super().__init__()
        create: Any = pretrained_model if pretrained else timm.create_model
        self.vit: Any = create(model_name, img_size=size, dynamic_img_size=dynamic_img_size)
        self.vit.requires_grad_(False).eval()
        self.size, self.layers, self.patch_size = size, list(layers), self.vit.patch_embed.patch_size[0]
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
            if beats_fused_attention(device):
                for block in vit.blocks:
                    block.attn = AttentionByHead(block.attn)
            self._bf16_copies[device] = vit
        return self._bf16_copies[device]

    def forward(self, images: Tensor | CachedFeatures) -> tuple[Tensor]:
        return (images.maps if isinstance(images, CachedFeatures) else self.features(images).permute(0, 3, 1, 2),)

    def features(self, images: Tensor) -> Tensor:
        """(B, H, W, C)."""
        if images.shape[2:] != (self.size, self.size):
            raise UserError(
                f"the pipeline gives {images.shape[3]} x {images.shape[2]} pixels, and the trunk takes {self.size} x "
                f"{self.size} (model.backbone.size); end the pipeline with a Resize or a Pad to that size"
            )
        return self.patch_tokens(images)

    def patch_tokens(self, images: Tensor) -> Tensor:
        """(B, H, W, C), from one run of the transformer."""
        vit: Any = self._in_bf16(images.device) if images.dtype == torch.bfloat16 else self.vit
        with full_precision(images.device):
            tokens = vit.forward_intermediates(
                images, self.layers, norm=True, output_fmt="NLC", intermediates_only=True
            )
        return torch.cat(tokens, 2).unflatten(1, (images.shape[2] // self.patch_size, -1))
