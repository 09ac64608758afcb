"""Faster R-CNN for four-step training and open-set prediction."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from mmdet.models.detectors import TwoStageDetector
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmunkad.migrations import upgrade_heads
from mmunkad.models.fast_switch import set_fast_paths
from mmunkad.models.inputs import DetailedInputs, DetailedMaps, Inputs, as_their_own_details, one_image, trunk_inputs
from mmunkad.models.outputs import NetworkOutputs, RoIOutputs
from mmunkad.models.precision import autocast, compute_dtype
from mmunkad.models.rules import RejectionRule
from mmunkad.structures.view import View


class Batch(NamedTuple):
    inputs: Inputs
    views: list[View]

    @property
    def sizes(self) -> Tensor:
        """(B, 2): each image's width and height in the input, without its padding."""
        return torch.tensor([view.size for view in self.views])


@MODELS.register_module()
class OpenSetFasterRCNN(TwoStageDetector):
    """Prediction is three steps that can each be called: `prepare`, `network` and `postprocess`.

    Args:
        trains: the parts that learn, of `backbone`, `neck`, `rpn_head` and `roi_head`. The others stay bit-equal.
        precision: `auto` for bf16 where the processor has it, or `fp32`.
        fast: False turns off every fast path, bf16 included.
        least_box_size: the RPN and the box head learn a smaller side as this long, in the pixels of the input. They
            cannot see less, so this is for a RoI head that then finds the exact box on the image's pixels.
    """

    def __init__(
        self,
        trains: Sequence[str] = (),
        precision: str = "auto",
        fast: bool = True,
        least_box_size: float = 0,
        **detector: Any,
    ) -> None:
        super().__init__(**upgrade_heads(detector))
        self.trains, self.precision = tuple(trains), precision
        self.least_box_size, self.num_known = least_box_size, self.roi_head.bbox_head.num_known
        self.data_preprocessor.keeps_details = self.roi_head.looks_at_pixels
        for part in self._frozen_parts():
            part.requires_grad_(False)
        self.set_fast(fast)

    def set_fast(self, enabled: bool) -> None:
        self.fast = enabled
        set_fast_paths(self, enabled)

    @property
    def device(self) -> torch.device:
        return self.rpn_head.tau_obj.device

    @property
    def compute_dtype(self) -> torch.dtype:
        return compute_dtype(self.precision if self.fast else "fp32", self.device)

    def autocast(self) -> AbstractContextManager:
        return autocast(self.compute_dtype, self.device)

    def extract_feat(self, batch_inputs: Inputs) -> Sequence[Tensor]:
        if self.roi_head.looks_at_pixels and isinstance(batch_inputs, Tensor):
            batch_inputs = as_their_own_details(batch_inputs, self.data_preprocessor.mean, self.data_preprocessor.std)
        with self.autocast():
            maps = super().extract_feat(trunk_inputs(batch_inputs).to(self.compute_dtype))
        return DetailedMaps.of(maps, batch_inputs.details) if isinstance(batch_inputs, DetailedInputs) else maps

    # Training

    def init_weights(self) -> None:
        """Does nothing once `is_init` is set, as it is when a stage has loaded the weights that it starts from."""
        if not self.is_init:
            super().init_weights()

    def _frozen_parts(self) -> list[nn.Module]:
        return [part for name, part in self.named_children() if name not in self.trains]

    def train(self, mode: bool = True) -> "OpenSetFasterRCNN":
        super().train(mode)
        for part in self._frozen_parts():
            part.eval()
        return self

    def as_learnt(self, boxes: Tensor) -> Tensor:
        """Boxes (n, 4) of the input, with each side grown to `least_box_size`."""
        margin = (self.least_box_size - (boxes[:, 2:] - boxes[:, :2])).clamp(min=0) / 2
        return boxes + torch.cat([-margin, margin], 1)

    def as_proposed(self, boxes: Tensor, view: View) -> Tensor:
        """`as_learnt`, for boxes in an image's own pixels."""
        return view.to_image(self.as_learnt(view.to_input(boxes))) if self.least_box_size else boxes

    def loss(self, batch_inputs: Inputs, batch_data_samples: SampleList) -> dict[str, Any]:
        """The box head learns from the samples' stored `proposals`, never from the live RPN."""
        x, losses = self.extract_feat(batch_inputs), dict[str, Any]()
        for objects in (sample.gt_instances for sample in batch_data_samples if self.least_box_size):
            objects.exact_bboxes = objects.get("exact_bboxes", objects.bboxes)
            objects.bboxes = self.as_learnt(objects.bboxes)
        with self.autocast():
            if "rpn_head" in self.trains:
                losses |= self.rpn_head.loss(x, batch_data_samples)
            if "roi_head" in self.trains:
                proposals = [InstanceData(bboxes=sample.proposals.bboxes) for sample in batch_data_samples]
                losses |= self.roi_head.loss(x, proposals, batch_data_samples)
        return losses

    # Prediction

    def prepare(self, data: dict[str, Any]) -> Batch:
        """Normalise, pad and stack what the test pipeline gave."""
        data = self.data_preprocessor(data)
        return Batch(data["inputs"], [View.of(sample.metainfo) for sample in data["data_samples"]])

    def network(self, inputs: Inputs, sizes: Tensor) -> NetworkOutputs:
        extents = [detail.extent for detail in inputs.details] if isinstance(inputs, DetailedInputs) else []
        if len(set(extents)) > 1:  # one at a time, so that no result depends on the batch's padding
            return NetworkOutputs.joined(
                [self.network(one_image(inputs, index, own), sizes[index, None]) for index, own in enumerate(extents)]
            )
        return self.heads(self.extract_feat(inputs), sizes)

    def heads(self, x: Sequence[Tensor], sizes: Tensor) -> NetworkOutputs:
        """The part of `network` that comes after the trunk."""
        with self.autocast():
            return self.roi_head.outputs(x, *self.rpn_head.propose(x, sizes), sizes)

    def postprocess(self, outputs: NetworkOutputs, views: Sequence[View]) -> list[InstanceData]:
        """Each image's detections by the rule in use, in the image's own pixels."""
        return [self.roi_head.rule()(rois, self.roi_head.test_cfg) for rois in self.per_image(outputs, views)]

    def per_image(self, outputs: NetworkOutputs, views: Sequence[View]) -> list[RoIOutputs]:
        """On the CPU, where the many small steps of a rule are quickest."""
        tau_obj, outputs = float(self.rpn_head.tau_obj), outputs.cpu()
        return [RoIOutputs.of(outputs, index, view, self.num_known, tau_obj) for index, view in enumerate(views)]

    def proposals(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The first image's proposals, in its own pixels, and their objectness. Both are on the CPU."""
        with self.autocast():
            boxes, logits = self.rpn_head.propose(self.extract_feat(batch.inputs), batch.sizes)
        boxes, logits = boxes[0].cpu(), logits[0].cpu()
        return batch.views[0].to_image(boxes[logits != -math.inf]), logits[logits != -math.inf]

    def roi_outputs(self, batch: Batch, rule: RejectionRule) -> list[RoIOutputs]:
        """All that `rule` needs to know about each image."""
        return self.per_image(rule.run_network(self, batch.inputs, batch.sizes), batch.views)

    @torch.no_grad()
    def predict(self, batch_inputs: Any, batch_data_samples: SampleList, rescale: bool = True) -> SampleList:
        """MMDetection's way in. Images of unlike sizes run one at a time, so no result depends on a batch's padding."""
        batch = Batch(batch_inputs, [View.of(sample.metainfo) for sample in batch_data_samples])
        if len({view.padded for view in batch.views}) > 1:
            for index, (view, sample) in enumerate(zip(batch.views, batch_data_samples, strict=True)):
                self.predict(one_image(batch_inputs, index, view.padded), [sample], rescale)
            return batch_data_samples
        results = self.postprocess(self.roi_head.rule().run_network(self, batch.inputs, batch.sizes), batch.views)
        for found, view in zip(results, batch.views, strict=True):
            del found.roi
            found.bboxes = found.bboxes if rescale else view.to_input(found.bboxes)
        return self.add_pred_to_datasample(batch_data_samples, [found.to(self.device) for found in results])
