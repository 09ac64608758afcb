"""The pass that ends step 4: set each rule's thresholds on known data that training left out."""

import logging
from dataclasses import replace

import numpy as np
import torch
from mmengine.logging import print_log
from torch import Tensor

from mmunkad.engine.passes import Feeder, gathered
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.metric import detection_arrays
from mmunkad.evaluation.truth import Truth
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules import ODINRule, RejectionRule
from mmunkad.structures.records import ImageRecord, ImageSet


def correct_rois(rois: RoIOutputs, images: ImageSet, record: ImageRecord, cfg: dict) -> Tensor:
    """The RoI of each correct detection that the model makes of one image with no rule."""
    found = RejectionRule()(rois, cfg)
    boxes, _, labels, kept = detection_arrays(found)
    # The detections come best first, so minus the index ranks them too, and says afterwards which was which.
    detections = Detections.from_images([(boxes, -np.arange(len(boxes), dtype=float), labels, kept)])
    matching = Matching(Truth.of(replace(images, images=(record,))), detections)
    return found.roi[(-matching.detections.scores[matching.correct]).astype(np.int64)]


def memorise(feeder: Feeder, images: ImageSet) -> None:
    """Fill the class memory with a seeded choice of each class's training boxes."""
    model, examples = feeder.model, feeder.model.roi_head.memory.examples
    truth, random = Truth.of(images), np.random.RandomState(0)
    places = np.full(len(truth.labels), -1)
    for label in range(images.num_known):
        chosen = random.permutation(np.flatnonzero((truth.labels == label) & ~truth.crowd))[: examples.shape[1]]
        places[chosen] = label * examples.shape[1] + np.arange(len(chosen))
    starts, own = np.searchsorted(truth.images, np.arange(len(images.images) + 1)), []
    needed = np.unique(truth.images[places >= 0]).tolist()
    for index, image, sample in feeder.inputs(feeder.dataset(images), "class memory", needed):
        rows = starts[index] + np.flatnonzero(places[starts[index] : starts[index + 1]] >= 0)
        boxes = torch.tensor(truth.boxes[rows] * np.float32(sample.scale_factor * 2), device=image.device)
        looks = model.roi_head.bbox_roi_extractor.looks(model.extract_feat(image), boxes)
        own.append((places[rows], looks.cpu().numpy()))
    examples.zero_()
    for rows, looks in gathered(own):
        examples.flatten(0, 1)[rows] = torch.from_numpy(looks).to(examples)


@torch.no_grad()
def calibrate(feeder: Feeder, train: ImageSet, images: ImageSet) -> dict[str, int]:
    """`images` are the held-out ones."""
    model, head = feeder.model, feeder.model.roi_head
    if head.memory:
        memorise(feeder, train)
    rules = list(head.rules.values())
    dataset = feeder.dataset(images, live=any(isinstance(rule, ODINRule) for rule in rules))
    own = []
    for index, image, sample in feeder.inputs(dataset, "calibration"):
        rois = model.roi_outputs(image, sample, rules).to("cpu")
        own.append((rois, correct_rois(rois, images, images.images[index], head.test_cfg)))
    held_out = gathered(own)
    facts = {"calibration_images": len(held_out), "correct_detections": sum(len(correct) for _, correct in held_out)}
    if not facts["correct_detections"]:
        advice = "so the thresholds come from each image's best proposal, and mean little. Train for longer"
        print_log(f"NO CORRECT DETECTION on the {len(held_out)} held-out images, {advice}.", "current", logging.WARNING)
        held_out = [(rois, torch.arange(len(rois.logits))[:1]) for rois, _ in held_out]
    for rule in rules:
        rule.calibrate(held_out, head.test_cfg)
    return facts
