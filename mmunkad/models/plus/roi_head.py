"""UNKAD+'s RoI head, which refines its best boxes on the image's pixels and compares them with the class memory.

Shapes: B images, P proposals.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmunkad.models.fast.roi_head import FastRoIHead
from mmunkad.models.outputs import NetworkOutputs
from mmunkad.models.plus.refiner_loss import draw_examples, refiner_loss
from mmunkad.models.rules.base import CONFIDENT
from mmunkad.ops.boxes import clipped, nms
from mmunkad.ops.traceable import Number, larger

SAME_BOX, SAME_OBJECT = 0.6, 0.3  # IoUs


def boxes_to_refine(boxes: Tensor, scores: Tensor, foreground: Tensor, count: Number) -> Tensor:
    """The indices of one image's best `count` distinct boxes; in a crowd, of 1.5 for each confident object."""
    confident = ((foreground > CONFIDENT) & (scores > 0)).nonzero()[:, 0]
    objects = nms(boxes[confident], scores[confident], SAME_OBJECT).shape[0]
    return nms(boxes, scores, SAME_BOX, most=larger(count, 3 * objects // 2))


def inside(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Boxes (..., 4) clipped to their images' `sizes` (..., 2), with no side of negative length."""
    boxes = clipped(boxes, sizes)
    return torch.cat([boxes[..., :2], boxes[..., 2:].maximum(boxes[..., :2])], -1)


def with_second_opinion(logits: Tensor, opinion: Tensor) -> Tensor:
    """Average the classes' `logits` (..., K + 1) with `opinion` (..., K). Background keeps its probability."""
    classes = (logits[..., :-1] + opinion) / 2
    return torch.cat([classes.log_softmax(-1) + logits[..., :-1].logsumexp(-1, keepdim=True), logits[..., -1:]], -1)


@MODELS.register_module()
class PlusRoIHead(FastRoIHead):
    """Each addition can be left out.

    Args:
        memory: a `ClassMemory`, for rules that ask how similar a RoI is to the training boxes.
        second_look: run the class-agnostic box head again on its own boxes, and average the two answers.
        refiner: a `PixelRefiner`. It learns from `train_cfg.refined` boxes an image, and refines `test_cfg.refined`.
    """

    def __init__(
        self, memory: dict | None = None, second_look: bool = False, refiner: dict | None = None, **head: Any
    ) -> None:
        super().__init__(**head)
        self.memory = memory and MODELS.build(memory, default_args={"num_known": self.bbox_head.num_known})
        self.refiner: Any = refiner and MODELS.build(refiner, default_args={"num_classes": self.bbox_head.num_classes})
        self.second_look, self.looks_at_pixels = second_look, bool(refiner)

    def loss(self, x: Sequence[Tensor], proposals: list[InstanceData], samples: SampleList) -> dict[str, Tensor]:
        losses = {}
        if self.refiner:
            objects, count = [sample.gt_instances for sample in samples], self.train_cfg.refined * len(samples)
            examples = draw_examples(objects, [own.bboxes for own in proposals], count)
            losses = refiner_loss(self.refiner(x, examples.boxes), examples, self.bbox_head.num_known)
        return super().loss(x, proposals, samples) | losses

    def outputs(self, x: Sequence[Tensor], proposals: Tensor, objectness: Tensor, sizes: Tensor) -> NetworkOutputs:
        logits, boxes = self.classify_and_regress(x, proposals, sizes)
        if self.second_look:
            again, moved = self.classify_and_regress(x, boxes[:, :, 0], sizes)
            logits, boxes = (logits + again) / 2, (boxes + moved) / 2
        outputs = NetworkOutputs(proposals, objectness, logits, boxes)
        if self.refiner:
            outputs = self._refine(x, outputs, sizes)
        if self.memory:
            embeddings = self.bbox_roi_extractor.embeddings(x, outputs.boxes[:, :, 0])
            labels = outputs.logits[..., : self.bbox_head.num_known].argmax(2)
            similarity = self.memory(embeddings.flatten(0, 1), labels.flatten()).view_as(labels)
            outputs = outputs._replace(similarity=similarity)
        return outputs

    def _refine(self, x: Sequence[Tensor], outputs: NetworkOutputs, sizes: Tensor) -> NetworkOutputs:
        """Each image's best distinct boxes get the refiner's answers. The others stay, with a fit of 0."""
        boxes, logits = outputs.boxes[:, :, 0].clone(), outputs.logits.clone()
        foreground = 1 - logits.softmax(2)[..., -1]
        scores = outputs.objectness.sigmoid() * (foreground + 1e-4).sqrt()
        best = [boxes_to_refine(*image, self.test_cfg.refined) for image in zip(boxes, scores, foreground, strict=True)]
        refined = self.refiner(x, [own[rows] for own, rows in zip(boxes, best, strict=True)])
        images, rows = torch.cat([torch.full_like(own, index) for index, own in enumerate(best)]), torch.cat(best)
        boxes[images, rows] = inside(refined.boxes, sizes.to(boxes.device)[images])
        logits[images, rows] = with_second_opinion(logits[images, rows], refined.logits)
        fit = torch.zeros_like(scores).index_put((images, rows), refined.fit.sigmoid())
        return outputs._replace(logits=logits, boxes=boxes[:, :, None], fit=fit)
