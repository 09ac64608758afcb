"""Faster R-CNN for four-step training and open-set prediction."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from mmdet.models.detectors import TwoStageDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmunkad.models.fpn import DeferringFPN
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.precision import autocast, compute_dtype
from mmunkad.models.rules import ODINRule, RejectionRule
from mmunkad.models.trunk import FrozenViT


@MODELS.register_module()
class OpenSetFasterRCNN(TwoStageDetector):
    """Prediction takes one image at a time, so that no result depends on the padding of a batch.

    Args:
        trains: the parts that learn, of `backbone`, `neck`, `rpn_head` and `roi_head`. The others stay bit-equal.
        precision: `auto` for bf16 where the processor has it, or `fp32`.
    """

    def __init__(self, trains: Sequence[str] = (), precision: str = "auto", **detector: Any) -> None:
        super().__init__(**detector)
        self.trains, self.precision = tuple(trains), precision
        for part in self._frozen_parts():
            part.requires_grad_(False)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)

    def _frozen_parts(self) -> list[nn.Module]:
        return [part for name, part in self.named_children() if name not in self.trains]

    def train(self, mode: bool = True) -> "OpenSetFasterRCNN":
        super().train(mode)
        for part in self._frozen_parts():
            part.eval()
        return self

    @property
    def has_frozen_trunk(self) -> bool:
        return isinstance(self.backbone, FrozenViT)

    @property
    def _deferred(self) -> list[nn.Conv2d]:
        """The neck's convolutions that training leaves to the RPN's loss, when nothing else reads the maps."""
        sparse = "roi_head" not in self.trains and self.rpn_head.loss_reads_few_cells
        return self.neck.deferrable if sparse and self.with_neck and isinstance(self.neck, DeferringFPN) else []

    @property
    def compute_dtype(self) -> torch.dtype:
        return compute_dtype(self.precision, self.rpn_head.tau_obj.device)

    def autocast(self) -> AbstractContextManager:
        return autocast(self.compute_dtype, self.rpn_head.tau_obj.device)

    def extract_feat(self, batch_inputs: Tensor, **for_neck: Any) -> tuple[Tensor, ...]:
        if self.has_frozen_trunk:
            return self.backbone(batch_inputs, self.compute_dtype)
        with self.autocast():
            x = self.backbone(batch_inputs.to(self.compute_dtype, memory_format=torch.channels_last))
            return self.neck(x, **for_neck) if self.with_neck else x

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Any]:
        """The box head learns from the samples' stored `proposals`, never from the live RPN."""
        deferred, losses = self._deferred, dict[str, Any]()
        x = self.extract_feat(batch_inputs, defer=True) if deferred else self.extract_feat(batch_inputs)
        with self.autocast():
            if "rpn_head" in self.trains:
                losses |= self.rpn_head.loss(x, batch_data_samples, deferred)
            if "roi_head" in self.trains:
                proposals = [InstanceData(bboxes=sample.proposals.bboxes) for sample in batch_data_samples]
                losses |= self.roi_head.loss(x, proposals, batch_data_samples)
        return losses

    def unbatched(self, batch_inputs: Tensor, samples: SampleList) -> Iterator[tuple[Tensor, DetDataSample]]:
        """Each image as a batch of one, with just the padding that it would have alone."""
        for image, sample in zip(batch_inputs, samples, strict=True):
            height, width = sample.get("pad_shape", image.shape[1:])
            yield image[None, :, :height, :width], sample

    def propose(self, x: Sequence[Tensor], sample: DetDataSample) -> InstanceData:
        with self.autocast():
            return self.rpn_head.predict(x, [sample])[0]

    @torch.no_grad()
    def roi_outputs(self, image: Tensor, sample: DetDataSample, rules: Sequence[RejectionRule] = ()) -> RoIOutputs:
        """Everything that `rules` need to know about a batch of one image."""
        odin = next((rule for rule in rules if isinstance(rule, ODINRule)), None)
        with torch.set_grad_enabled(odin is not None):
            image = image.detach().requires_grad_(odin is not None)
            x = self.extract_feat(image)
        proposals = self.propose(x, sample)
        with self.autocast():
            rois = self.roi_head.outputs(x, proposals, float(self.rpn_head.tau_obj), sample.metainfo)
        if odin is not None and len(proposals):
            with torch.enable_grad(), self.autocast():
                logits = self.roi_head.classify(x, proposals.bboxes)
            x = self.extract_feat(image + odin.nudge(image, logits, rois.num_known) * 255 / self.data_preprocessor.std)
            with self.autocast():
                rois.perturbed_logits = self.roi_head.classify(x, proposals.bboxes)
        elif odin is not None:
            rois.perturbed_logits = rois.logits
        return rois

    def predict(self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True) -> SampleList:
        rule, results = self.roi_head.rule(), []
        for image, sample in self.unbatched(batch_inputs, batch_data_samples):
            found = rule(self.roi_outputs(image, sample, [rule]), self.roi_head.test_cfg)
            del found.roi
            if not rescale:
                found.bboxes = found.bboxes * found.bboxes.new_tensor(sample.scale_factor).repeat(2)
            results.append(found)
        return self.add_pred_to_datasample(batch_data_samples, results)
