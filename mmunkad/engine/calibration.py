"""The pass that ends step 4: set each rule's thresholds on known data that training left out."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mmunkad.datasets.records import ImageRecord, ImageSet
from mmunkad.engine.passes import Feeder, gathered
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.metric import detection_arrays
from mmunkad.evaluation.truth import Truth
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules import ODINRule, RejectionRule


def correct_rois(rois: RoIOutputs, images: ImageSet, record: ImageRecord, cfg: dict) -> Tensor:
    """The RoI of each correct detection that the model makes of one image with no rule."""
    found = RejectionRule()(rois, cfg)
    boxes, _, labels, kept = detection_arrays(found)
    # The detections come best first, so minus the index ranks them too, and says afterwards which was which.
    detections = Detections.from_images([(boxes, -np.arange(len(boxes), dtype=float), labels, kept)])
    matching = Matching(Truth.of(replace(images, images=(record,))), detections)
    return found.roi[(-matching.detections.scores[matching.correct]).astype(np.int64)]


@torch.no_grad()
def calibrate(feeder: Feeder, images: ImageSet) -> dict[str, int]:
    model, head = feeder.model, feeder.model.roi_head
    rules = list(head.rules.values())
    dataset = feeder.dataset(images, live=any(isinstance(rule, ODINRule) for rule in rules))
    own = []
    for index, image, sample in feeder.inputs(dataset, "calibration"):
        rois = model.roi_outputs(image, sample, rules).to("cpu")
        own.append((rois, correct_rois(rois, images, images.images[index], head.test_cfg)))
    held_out = gathered(own)
    for rule in rules:
        rule.calibrate(held_out, head.test_cfg)
    return {"calibration_images": len(held_out), "correct_detections": sum(len(correct) for _, correct in held_out)}
