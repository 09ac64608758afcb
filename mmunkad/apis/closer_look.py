"""The second, closer look at a large photo. It is the same model, with a larger input and longer lists of boxes."""

import copy
import math
from typing import Any

from mmengine.config import Config

from mmunkad.engine.sizing import resize_step
from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.runtime.zoom import ZoomRule

COUNTS = {"rpn_head": ("nms_pre", "max_per_img"), "roi_head": ("refined", "max_per_img", "max_unknown_per_img")}


def zoom_rule(cfg: Config) -> ZoomRule | None:
    """The rule of a model that stores what its training images were like."""
    if not (look := cfg.get("closer_look")) or not resize_step(cfg.test_dataloader.dataset.pipeline):
        return None
    return ZoomRule(look.object_size, look.image_pixels, math.sqrt(look.most_tiles / cfg.sizing.tiles))


def zoomed_steps(steps: list[Any], zoom: float) -> list[Any]:
    steps = copy.deepcopy(steps)
    resize = resize_step(steps)
    resize["patches"] = round(resize["patches"] * zoom**2)
    return steps


def zoomed_model(model: OpenSetFasterRCNN, zoom: float) -> OpenSetFasterRCNN:
    """A copy that shares the trunk, and whose lists of boxes grow with the input's area."""
    model = copy.deepcopy(model, {id(model.backbone): model.backbone})
    for head, counts in COUNTS.items():
        settings = getattr(model, head).test_cfg
        settings.update({key: round(settings[key] * zoom**2) for key in counts if key in settings})
    return model
