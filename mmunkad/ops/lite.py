"""A stand-in for `mmcv._ext`, so that MMDetection imports, and Faster R-CNN runs, with `mmcv-lite`."""

import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor

from mmunkad.errors import UserError

NAME = "mmcv._ext"


class StandIn(ModuleType):
    """The compiled ops that torchvision also has, under MMCV's signatures. Any other op fails when it is called."""

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        return torchvision.ops.nms(boxes + boxes.new_tensor([0, 0, offset, offset]), scores, iou_threshold)

    def roi_align_forward(self, maps: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **op: Any) -> None:
        if op["pool_mode"] == 0:
            self.roi_align_with_max_pooling()
        size = op["aligned_height"], op["aligned_width"]
        pooled = torchvision.ops.roi_align(
            maps.float(), rois.float(), size, op["spatial_scale"], op["sampling_ratio"], op["aligned"]
        )
        output.copy_(pooled)

    @staticmethod
    def roi_align_backward(grad: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, maps_grad: Tensor, **op: Any) -> None:
        geometry = op["spatial_scale"], op["aligned_height"], op["aligned_width"], *maps_grad.shape
        backward = torch.ops.torchvision._roi_align_backward
        maps_grad.copy_(backward(grad.float(), rois.float(), *geometry, op["sampling_ratio"], op["aligned"]))

    def __getattr__(self, op: str) -> Callable[..., NoReturn]:
        if op.startswith("__"):
            raise AttributeError(op)

        def missing(*_args: Any, **_kwargs: Any) -> NoReturn:
            raise NotImplementedError(f"the op `{op}` needs compiled MMCV, and only mmcv-lite is installed")

        return missing


def provide_mmcv_ops() -> None:
    """Put the stand-in in place, unless the compiled ops are there."""
    for package, title in (("mmcv", "MMCV"), ("mmengine", "MMEngine"), ("mmdet", "MMDetection")):
        if find_spec(package) is None:
            raise UserError(f'{title} is not installed: run `pip install ".[lite]"` in the mmunkad checkout')
    if find_spec(NAME) is None:
        sys.modules[NAME] = StandIn(NAME)
        sys.modules[NAME].__spec__ = ModuleSpec(NAME, None)
    # MMEngine and MMCV look for the ops with `pkgutil.find_loader`, which Python 3.14 removed.
    vars(pkgutil).setdefault("find_loader", lambda name: getattr(find_spec(name), "loader", None))
