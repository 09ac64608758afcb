"""The RPN for a frozen trunk. It has layers of its own, since the trunk does not adapt to it."""

from typing import Any

from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmunkad.models.precision import full_precision
from mmunkad.models.rpn_head import UnknownAwareRPNHead


@MODELS.register_module()
class TowerRPNHead(UnknownAwareRPNHead):
    """`tower` takes the place of the stock 3 x 3 convolution. Each cell predicts for `upsample` points a side."""

    def __init__(self, tower: dict, upsample: int = 1, **rpn: Any) -> None:
        self.tower_cfg, self.upsample = tower, upsample
        # The tower keeps PyTorch's initialisation.
        rpn["init_cfg"] = dict(type="Normal", std=0.01, override=[dict(name="rpn_cls"), dict(name="rpn_reg")])
        super().__init__(**rpn)

    def _init_layers(self) -> None:
        super()._init_layers()
        sizes = {"in_channels": self.in_channels, "out_channels": self.feat_channels}
        self.rpn_conv = MODELS.build(self.tower_cfg, default_args=sizes)
        outputs = self.num_base_priors * self.upsample**2
        self.rpn_cls = nn.Conv2d(self.feat_channels, outputs, 1)
        self.rpn_reg = nn.Conv2d(self.feat_channels, outputs * 4, 1)

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.rpn_conv(x)
        with full_precision(x.device):  # cheap on a small map, and objectness then has no ties
            x = x.float().relu()
            return F.pixel_shuffle(self.rpn_cls(x), self.upsample), F.pixel_shuffle(self.rpn_reg(x), self.upsample)
