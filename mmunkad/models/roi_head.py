"""The RoI head, which keeps each proposal's objectness for the rejection rules."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmunkad.errors import UserError
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.roi_extractors import PyramidRoIExtractor, TrunkRoIExtractor, as_mmcv_expects
from mmunkad.models.rules import RejectionRule
from mmunkad.models.sampling import sample_rois


def padded(boxes: Tensor) -> Tensor:
    """Repeat the last box up to a multiple of 50: oneDNN builds and keeps megabytes of kernels for every new shape."""
    return torch.cat([boxes, boxes[-1:].repeat(-len(boxes) % 50, 1)])


@MODELS.register_module()
class OpenSetRoIHead(StandardRoIHead):
    """`rules` maps names to rule configs (None leaves one out); `test_cfg.rule` names the one in use.

    Args:
        memory: a `ClassMemory`, for rules that ask how familiar a RoI looks.
        second_look: run a class-agnostic head again on its own boxes, and average the two answers.
    """

    def __init__(
        self, rules: dict[str, dict | None], memory: dict | None = None, second_look: bool = False, **head: Any
    ) -> None:
        super().__init__(**head)
        self.memory = memory and MODELS.build(memory, default_args={"num_known": self.bbox_head.num_known})
        self.second_look = second_look
        self.rules: Any = nn.ModuleDict({name: MODELS.build(rule) for name, rule in rules.items() if rule is not None})
        for name in self.rules:
            self.rule(name).prepare(self.bbox_head.num_known)
        self.rule()

    def rule(self, name: str | None = None) -> RejectionRule:
        name = name or self.test_cfg.rule or "none"  # --cfg-options reads `none` as None
        if name not in self.rules:
            raise UserError(f'this model has no rule "{name}"; its rules are {", ".join(self.rules)}')
        return self.rules[name]

    @property
    def _samples_plainly(self) -> bool:
        """Whether `sample_rois` draws what the configured assigner and sampler would."""
        assigner, sampler = self.bbox_assigner, self.bbox_sampler
        return (
            (type(assigner), type(sampler)) == (MaxIoUAssigner, RandomSampler)
            and 0 < assigner.pos_iou_thr == assigner.neg_iou_thr
            and not (assigner.match_low_quality or assigner.ignore_iof_thr > 0)
            and (sampler.add_gt_as_proposals and sampler.neg_pos_ub < 0 and self.train_cfg.pos_weight <= 0)
        )

    def loss(self, x: Sequence[Tensor], proposals: list[InstanceData], samples: SampleList) -> dict[str, Tensor]:
        if not self._samples_plainly:
            return super().loss(x, proposals, samples)
        head, count = self.bbox_head, self.bbox_sampler.num
        objects = [sample.gt_instances.bboxes for sample in samples]
        candidates = [torch.cat([boxes, own.bboxes]) for boxes, own in zip(objects, proposals, strict=True)]
        positives = int(count * self.bbox_sampler.pos_fraction)
        rois, matched = sample_rois(candidates, objects, self.bbox_assigner.pos_iou_thr, count, positives)
        background = matched.new_full((1,), head.num_classes)
        labels = torch.cat([*(sample.gt_instances.labels for sample in samples), background])[matched]
        targets = torch.cat([*objects, rois.new_zeros(1, 4)])[matched]  # the loss reads only those of positives
        if not head.reg_decoded_bbox:
            targets = head.bbox_coder.encode(rois[:, 1:], targets)
        result, weights = self._bbox_forward(x, rois), torch.ones_like(targets)
        return head.loss(result["cls_score"], result["bbox_pred"], rois, labels, weights[:, 0], targets, weights)

    def _bbox_forward(self, x: Sequence[Tensor], rois: Tensor) -> dict[str, Tensor]:
        ours = isinstance(self.bbox_roi_extractor, PyramidRoIExtractor | TrunkRoIExtractor)
        return super()._bbox_forward(x if ours else as_mmcv_expects(x), rois)

    def classify(self, x: Sequence[Tensor], boxes: Tensor) -> Tensor:
        """The logits of one image's boxes (R, 4)."""
        return self._bbox_forward(x, bbox2roi([padded(boxes)]))["cls_score"][: len(boxes)]

    def _look(self, x: Sequence[Tensor], priors: Tensor, meta: dict) -> tuple[Tensor, Tensor]:
        head = self.bbox_head
        if not len(priors):
            regressions = 1 if head.reg_class_agnostic else head.num_known
            return priors.new_zeros(0, head.num_classes + 1), priors.new_zeros(0, regressions, 4)
        result = self._bbox_forward(x, bbox2roi([priors]))
        boxes = head.bbox_coder.decode(priors, result["bbox_pred"], max_shape=meta["img_shape"])
        return result["cls_score"], boxes.unflatten(1, (-1, 4))[:, : head.num_known]

    def outputs(self, x: Sequence[Tensor], proposals: InstanceData, tau_obj: float, meta: dict) -> RoIOutputs:
        """Run the head on one image's proposals. The result is in the pixels of the original image."""
        count, num_known = len(proposals), self.bbox_head.num_known
        priors, similarity = padded(proposals.bboxes), None
        logits, boxes = self._look(x, priors, meta)
        if self.second_look:
            again, moved = self._look(x, boxes[:, 0], meta)
            logits, boxes = (logits + again) / 2, (boxes + moved) / 2
        if self.memory:
            looks = self.bbox_roi_extractor.looks(x, boxes[:, 0])
            similarity = self.memory(looks, logits[:, :num_known].argmax(1))[:count]
        scale = priors.new_tensor(meta["scale_factor"]).repeat(2)
        priors, boxes = priors[:count] / scale, boxes[:count] / scale
        return RoIOutputs(num_known, tau_obj, priors, proposals.logits, logits[:count], boxes, similarity=similarity)
