"""Tuning the `Locator` on the examples' boxes: first its RPN, then its box head on that RPN's proposals."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_flip, bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.models.plus.locator import Locator
from mmunkad.teaching.samples import Scene

EPOCHS, LEAST_STEPS, MOST_STEPS = 5, 60, 400  # a step takes one image
RPN_RATE, HEAD_RATE = 7e-4, 4e-4
BACKGROUND = 0.05  # the RPN's loss outside the boxes, where objects of the same classes may lie
JITTERED, JITTER, PROPOSED = 16, 0.18, 32  # boxes of a step; how far the jittered sides move, in box sides
MISPLACED, MOVED, WELL_PLACED = 0.3, 0.4, 0.7  # IoUs
PART = 0.7  # the share of one box that lies in another


def steps_for(scenes: int) -> int:
    """Of the RPN, and again of the box head."""
    return min(max(EPOCHS * scenes, LEAST_STEPS), MOST_STEPS)


def _order(scenes: int) -> Iterator[int]:
    while True:
        yield from torch.randperm(scenes).tolist()


def _train(weights: list[Tensor], rate: float, scenes: int, loss_of: Callable[[int], Tensor], done: Callable) -> None:
    optimiser, steps = torch.optim.AdamW(weights, rate, weight_decay=0.05, foreach=True), steps_for(scenes)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
    for _, index in zip(range(steps), _order(scenes), strict=False):
        loss_of(index).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        done()


def _perhaps_mirrored(scene: Scene, device: torch.device, *boxes: Tensor) -> tuple[Any, ...]:
    """The scene's maps, and `boxes`. A mirrored map is close to that of the mirrored image."""
    maps, shape = scene.maps().to(device), scene.size.flip(0).tolist()
    if torch.rand(()) < 0.5:
        maps, boxes = maps.flip(3), tuple(bbox_flip(own, shape) for own in boxes)
    return [maps.contiguous(memory_format=torch.channels_last)], *(own.to(device) for own in boxes)


def about_the_objects(proposals: Tensor, objects: Tensor) -> Tensor:
    """The proposals that lie on, inside or around a drawn box. Any other may be on an object that got no box."""
    overlaps = bbox_overlaps(proposals, objects)
    nested = torch.maximum(bbox_overlaps(proposals, objects, "iof"), bbox_overlaps(objects, proposals, "iof").T) > PART
    return proposals[((overlaps > MISPLACED) | (nested & (overlaps > 0.02))).any(1)]


def _draw_boxes(objects: Tensor, proposals: Tensor) -> Tensor:
    jittered = objects[torch.randint(len(objects), (JITTERED,))]
    jittered = jittered + JITTER * torch.randn_like(jittered) * (jittered[:, 2:] - jittered[:, :2]).tile(2)
    jittered[:, 2:] = jittered[:, 2:].maximum(jittered[:, :2] + 1)
    return torch.cat([jittered, proposals[torch.randperm(len(proposals))[:PROPOSED]]])


@torch.enable_grad()
def tune_locator(model: OpenSetFasterRCNN, scenes: Sequence[Scene], done: Callable[[], None]) -> Locator:
    """`done` is called after each step."""
    locator = Locator(model.rpn_head, model.roi_head).requires_grad_().train()
    if locator.rpn.loss_localisation:
        locator.rpn.loss_localisation.background = BACKGROUND

    def rpn_loss(index: int) -> Tensor:
        x, objects = _perhaps_mirrored(scenes[index], model.device, scenes[index].boxes)
        shapes = dict.fromkeys(("img_shape", "pad_shape"), tuple(scenes[index].size.flip(0).tolist()))
        sample = DetDataSample(metainfo=shapes, gt_instances=InstanceData(bboxes=objects))
        with model.autocast():
            return model.parse_losses(locator.rpn.loss(x, [sample]))[0]

    def head_loss(index: int) -> Tensor:
        objects = scenes[index].boxes
        x, objects, boxes = _perhaps_mirrored(scenes[index], model.device, objects, _draw_boxes(objects, near[index]))
        with model.autocast():
            moved, placed = (own[0] for own in locator(x, boxes[None]))
        overlaps, nearest = bbox_overlaps(boxes, objects).max(1)
        misfit, close = 1 - bbox_overlaps(moved, objects[nearest], "giou", is_aligned=True), overlaps > MOVED
        wanted = ((overlaps - MISPLACED) / (WELL_PLACED - MISPLACED)).clamp(0, 1)
        return F.binary_cross_entropy_with_logits(placed, wanted) + 3 * misfit[close].sum() / close.sum().clamp(min=1)

    _train([*locator.rpn.parameters()], RPN_RATE, len(scenes), rpn_loss, done)
    with torch.no_grad(), model.autocast():
        proposed = [locator.rpn.eval().propose([s.maps().to(model.device)], s.size[None])[0][0].cpu() for s in scenes]
    near = [about_the_objects(own, scene.boxes) for own, scene in zip(proposed, scenes, strict=True)]
    _train([*locator.extractor.parameters(), *locator.head.parameters()], HEAD_RATE, len(scenes), head_loss, done)
    return locator.eval()
