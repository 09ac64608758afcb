"""What the network takes, and what its trunk hands to the heads.

A model that looks at its boxes closely gets each image twice: at the trunk's size, and in more detail.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from mmunkad.cache.features import CachedFeatures

TrunkInputs = Tensor | CachedFeatures  # normalised images (B, 3, H, W), or what a frozen trunk made of them


class Detail(NamedTuple):
    pixels: Tensor  # (3, h, w) uint8, BGR
    extent: tuple[int, int]  # the width and height that they cover in the trunk's input


@dataclass(frozen=True)
class DetailedInputs:
    trunk: TrunkInputs
    details: Sequence[Detail]


class DetailedMaps(tuple):
    """The trunk's maps, with each image's `Detail`."""

    details: Sequence[Detail]

    @classmethod
    def of(cls, maps: Sequence[Tensor], details: Sequence[Detail]) -> "DetailedMaps":
        both = cls(maps)
        both.details = details
        return both


Inputs = TrunkInputs | DetailedInputs


def as_their_own_details(images: Tensor, mean: Tensor, deviation: Tensor) -> DetailedInputs:
    """For normalised RGB `images` that come with no other pixels."""
    pixels = (images.detach() * deviation + mean).flip(1).round().clamp(0, 255).byte()
    return DetailedInputs(images, [Detail(own, (images.shape[3], images.shape[2])) for own in pixels])


def trunk_inputs(inputs: Inputs) -> TrunkInputs:
    return inputs.trunk if isinstance(inputs, DetailedInputs) else inputs


def with_trunk_inputs(inputs: Inputs, trunk: TrunkInputs) -> Inputs:
    return replace(inputs, trunk=trunk) if isinstance(inputs, DetailedInputs) else trunk


def one_image(inputs: Inputs, index: int, size: tuple[int, int]) -> Inputs:
    """A batch of one, without the padding that the others forced on it. `size` is its own width and height."""
    if isinstance(inputs, DetailedInputs):
        trunk = trunk_inputs(one_image(inputs.trunk, index, size))
        return DetailedInputs(trunk, [inputs.details[index]])
    if isinstance(inputs, CachedFeatures):
        return inputs.one_image(index)
    return inputs[index, None, :, : size[1], : size[0]]
