"""MMDetection's FPN, able to leave its dearest convolutions to a reader that needs only a few cells."""

from collections.abc import Sequence

from mmdet.models.necks import FPN
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmunkad.ops.winograd import convolve


@MODELS.register_module()
class DeferringFPN(FPN):
    """The same parameters and values as `FPN`, so stock checkpoints load."""

    @property
    def deferrable(self) -> list[nn.Conv2d]:
        """The output convolutions of all levels but the top one, if this is a plain FPN."""
        extras = any(conv.with_norm or conv.with_activation for conv in self.fpn_convs) or self.add_extra_convs
        plain = not extras and "scale_factor" not in self.upsample_cfg and type(self.fpn_convs[0].conv) is nn.Conv2d
        return [conv.conv for conv in self.fpn_convs[:-1]] if plain else []

    def forward(self, inputs: Sequence[Tensor], defer: bool = False) -> tuple[Tensor, ...]:
        """With `defer`, the first maps have yet to go through `deferrable`."""
        deferrable = self.deferrable
        if not deferrable:
            return super().forward(inputs)
        maps = [conv(x) for conv, x in zip(self.lateral_convs, inputs[self.start_level :], strict=False)]
        for level in reversed(range(len(maps) - 1)):
            maps[level] += F.interpolate(maps[level + 1], maps[level].shape[2:], **self.upsample_cfg)
        for level in range(len(deferrable) if defer else 0, len(maps)):
            maps[level] = convolve(maps[level], self.fpn_convs[level].conv)
        while len(maps) < self.num_outs:
            maps.append(F.max_pool2d(maps[-1], 1, stride=2))
        return tuple(maps)
