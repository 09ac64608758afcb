"""A small network that looks at the pixels of a box.

The frozen trunk's patches are too coarse to place a box's sides or to read fine print. The refiner sees a crop of each
box from the image itself, together with the trunk's features, and gives a better box, a class, and how well it fits.
Shapes: n boxes in all images together, K classes with unknown. Boxes are in the pixels of the trunk's input.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import timm
import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn import functional as F

from mmunkad.models.fast_switch import FastPath
from mmunkad.models.frozen.roi_extractor import pool, scaled
from mmunkad.models.inputs import Detail, DetailedMaps
from mmunkad.models.pretrained import pretrained_model
from mmunkad.ops.traceable import padded, unpadded, vector

RESNET = "resnet18.a1_in1k"
CELL = 8  # crop pixels a side
MEAN, DEVIATION = 115, 58  # of ImageNet's pixels
HIDDEN_TRUNK = 0.1  # the share of training crops that come without the trunk's features, so that the pixels count


class Refined(NamedTuple):
    boxes: Tensor  # (n, 4)
    logits: Tensor  # (n, K)
    fit: Tensor  # (n,) the logit of the new box's IoU with an object


def crops(detail: Detail, boxes: Tensor, size: int) -> Tensor:
    """The RGB pixels (n, 3, size, size) of one image's boxes (n, 4). They are black outside the image."""
    corners = boxes / vector(detail.extent * 2, boxes) * 2 - 1
    steps = (torch.arange(size, device=boxes.device) + 0.5) / size
    x, y = (corners[:, axis, None] + steps * (corners[:, axis + 2] - corners[:, axis])[:, None] for axis in (0, 1))
    points = torch.stack([x[:, None].expand(-1, size, -1), y[:, :, None].expand(-1, -1, size)], 3)
    image = detail.pixels.to(boxes.device).float()[None]
    one_below_another = F.grid_sample(image, points.view(1, -1, size, 2), align_corners=False)
    return one_below_another.view(3, -1, size, size).transpose(0, 1).flip(1)


def recoloured(pixels: Tensor) -> Tensor:
    """Each crop (n, 3, H, W) with its own random saturation, brightness and tint."""

    def factor(change: float, channels: int = 1) -> Tensor:
        return pixels.new_empty(len(pixels), channels, 1, 1).uniform_(1 - change, 1 + change)

    grey = pixels.mean(1, keepdim=True)
    return ((grey + (pixels - grey) * factor(0.4)) * (factor(0.3) * factor(0.07, 3))).clamp(0, 255)


class SideVoting(nn.Module):
    """Each cell of a crop says where the four sides are, and how sure it is. The answer is their weighted mean.

    That learns much sooner than one linear layer on the whole crop. Places are in box sides, from the box's centre.
    """

    places: Tensor
    prior: Tensor

    def __init__(self, channels: int, cells: int, context: float) -> None:
        super().__init__()
        last = nn.Conv2d(channels, 8, 1)
        nn.init.normal_(last.weight, std=0.005)
        nn.init.zeros_(last.bias)  # type: ignore[arg-type]
        conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.layers = nn.Sequential(
            nn.BatchNorm2d(channels), nn.ReLU(), conv, nn.BatchNorm2d(channels), nn.ReLU(), last
        )
        centres = ((torch.arange(cells) + 0.5) / cells - 0.5) * context
        y, x = (axis.flatten() for axis in torch.meshgrid(centres, centres, indexing="ij"))
        places, along = torch.stack([x, y, x, y]), torch.stack([y, x, y, x])
        gaps = places - torch.tensor([-0.5, -0.5, 0.5, 0.5])[:, None]
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("prior", -((gaps / 0.25) ** 2 + (along / 0.5) ** 2) / 2, persistent=False)

    def forward(self, maps: Tensor, boxes: Tensor) -> Tensor:
        """From maps (n, channels, cells, cells) of `boxes` and their context, the new boxes (n, 4)."""
        sureness, offsets = self.layers(maps).float().flatten(2).chunk(2, 1)
        sides = ((sureness + self.prior).softmax(2) * (self.places + 0.2 * offsets)).sum(2)
        return ((boxes[:, :2] + boxes[:, 2:]) / 2).repeat(1, 2) + sides * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)


def _first_blocks(resnet: Any) -> nn.ModuleDict:
    fine = [resnet.conv1, resnet.bn1, resnet.maxpool, resnet.act1, resnet.layer1[0], resnet.layer2[0]]
    return nn.ModuleDict({"fine": nn.Sequential(*fine), "coarse": resnet.layer3[0]})


@MODELS.register_module()
class PixelRefiner(FastPath, BaseModule):
    """The stem and three blocks of an ImageNet ResNet-18, with the trunk's features added halfway.

    Args:
        in_channels, mean_channels, stride: of the trunk's map, as for `TrunkRoIExtractor`.
        size: a crop's side in pixels, a multiple of 16.
        context: a crop's side over its box's.
    """

    def __init__(
        self, num_classes: int, in_channels: int, mean_channels: int, stride: int, size: int, context: float
    ) -> None:
        super().__init__()
        self.mean_channels, self.stride, self.size, self.context = mean_channels, stride, size, context
        cells = size // CELL
        self.resnet = _first_blocks(timm.create_model(RESNET))
        self.project, self.merge = nn.Linear(in_channels, 64), nn.Conv2d(64, 128, 1)
        self.position = nn.Parameter(0.1 * torch.randn(1, 128, cells, cells))
        self.from_fine, self.from_coarse = nn.Conv2d(128, 64, 1), nn.Conv2d(256, 64, 1)
        self.sides = SideVoting(64, cells, context)
        self.summarise = nn.Sequential(nn.Flatten(), nn.Linear(64 * cells**2, 256), nn.LayerNorm(256), nn.ReLU())
        self.from_mean = nn.Sequential(nn.Dropout(0.3), nn.Linear(mean_channels, 256))
        self.classify, self.score_fit = nn.Linear(256, num_classes), nn.Linear(256, 1)
        for layer in (self.classify, self.score_fit):
            nn.init.normal_(layer.weight, std=0.004)

    def init_weights(self) -> None:
        self.resnet.load_state_dict(_first_blocks(pretrained_model(RESNET)).state_dict())

    def _trunk_features(self, maps: Tensor, boxes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """For each box, a grid (n, 64, cells, cells) that lies on its crop, and the mean (n, C) of its middle."""
        maps, cells = maps.permute(0, 2, 3, 1), padded(boxes) / self.stride
        grid = unpadded(pool(self.project(maps), scaled(cells, self.context), self.size // CELL, self.fast), boxes)
        mean = unpadded(pool(maps[..., -self.mean_channels :], scaled(cells, 0.7), 1, self.fast), boxes).flatten(1)
        if self.training:
            shown = torch.rand(len(grid), 1, device=grid.device) > HIDDEN_TRUNK
            grid, mean = grid * shown[..., None, None], mean * shown
        return grid.permute(0, 3, 1, 2), mean

    def forward(self, x: DetailedMaps, boxes: Sequence[Tensor]) -> Refined:
        """`boxes` has each image's own (m, 4)."""
        images = zip(x.details, boxes, strict=True)
        pixels = torch.cat([crops(detail, scaled(own, self.context), self.size) for detail, own in images if len(own)])
        pixels = ((recoloured(pixels) if self.training else pixels) - MEAN) / DEVIATION
        grid, mean = self._trunk_features(x[0], boxes)
        fine = self.resnet["fine"](pixels.contiguous(memory_format=torch.channels_last)) + self.merge(grid)
        fine = fine + self.position.to(fine.dtype)
        coarse = self.resnet["coarse"](fine)
        both = self.from_fine(fine) + F.interpolate(self.from_coarse(coarse), scale_factor=2.0)
        summary = self.summarise(coarse) + self.from_mean(mean)
        logits, fit = self.classify(summary).float(), self.score_fit(summary).float()[:, 0]
        return Refined(self.sides(both, torch.cat(list(boxes))), logits, fit)
