"""UNKAD+'s RoI head, which refines its boxes a second time and compares them with the class memory."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.models.fast.roi_head import FastRoIHead
from mmunkad.models.outputs import NetworkOutputs


@MODELS.register_module()
class PlusRoIHead(FastRoIHead):
    """Each addition can be left out.

    Args:
        memory: a `ClassMemory`, for rules that ask how similar a RoI is to the training boxes.
        second_look: run the class-agnostic box head again on its own boxes, and average the two answers.
    """

    def __init__(self, memory: dict | None = None, second_look: bool = False, **head: Any) -> None:
        super().__init__(**head)
        self.memory = memory and MODELS.build(memory, default_args={"num_known": self.bbox_head.num_known})
        self.second_look = second_look

    def outputs(self, x: Sequence[Tensor], proposals: Tensor, objectness: Tensor, sizes: Tensor) -> NetworkOutputs:
        logits, boxes = self.classify_and_regress(x, proposals, sizes)
        if self.second_look:
            again, moved = self.classify_and_regress(x, boxes[:, :, 0], sizes)
            logits, boxes = (logits + again) / 2, (boxes + moved) / 2
        similarity = None
        if self.memory:
            embeddings = self.bbox_roi_extractor.embeddings(x, boxes[:, :, 0])
            labels = logits[..., : self.bbox_head.num_known].argmax(2)
            similarity = self.memory(embeddings.flatten(0, 1), labels.flatten()).view_as(labels)
        return NetworkOutputs(proposals, objectness, logits, boxes, similarity=similarity)
