"""The RoI head with its boxes assigned and sampled for a whole batch at once."""

from collections.abc import Sequence

import torch
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmunkad.models.fast.sampling import sample_rois
from mmunkad.models.fast_switch import FastPath
from mmunkad.models.roi_head import OpenSetRoIHead


@MODELS.register_module()
class FastRoIHead(FastPath, OpenSetRoIHead):
    @property
    def _has_usual_sampler(self) -> bool:
        """Whether `sample_rois` draws what the configured assigner and sampler would."""
        assigner, sampler = self.bbox_assigner, self.bbox_sampler
        return (
            (type(assigner), type(sampler)) == (MaxIoUAssigner, RandomSampler)
            and 0 < assigner.pos_iou_thr == assigner.neg_iou_thr
            and not (assigner.match_low_quality or assigner.ignore_iof_thr > 0)
            and (sampler.add_gt_as_proposals and sampler.neg_pos_ub < 0 and self.train_cfg.pos_weight <= 0)
        )

    def loss(self, x: Sequence[Tensor], proposals: list[InstanceData], samples: SampleList) -> dict[str, Tensor]:
        if not (self.fast and self._has_usual_sampler):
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
