"""Setting each rule's thresholds, on known data that training left out."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.logging import print_log
from mmengine.structures import InstanceData
from torch import Tensor

from mmunkad.cache.augmented import without_augmented
from mmunkad.cache.digests import image_set_digest
from mmunkad.engine.hooks.class_memory import fill_class_memory
from mmunkad.engine.hooks.closing import ClosingHook
from mmunkad.engine.keys import UNTRAINED
from mmunkad.engine.loader import ImageLoader
from mmunkad.engine.sharing import gathered
from mmunkad.engine.stage import Stage
from mmunkad.evaluation.curves import best_f1_threshold
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.truth import Truth
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules import RejectionRule, share_network_runs
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageRecord, ImageSet


def correct_rois(rois: RoIOutputs, images: ImageSet, record: ImageRecord, cfg: dict) -> Tensor:
    """The RoI of each correct detection that the model makes of one image with no rule."""
    found = RejectionRule()(rois, cfg)
    detections = Detections.from_images([ImageDetections.of(found)])
    matching = Matching(Truth.of(replace(images, images=(record,))), detections)
    return found.roi[matching.order[matching.correct]]


def _best_known_threshold(found: Sequence[InstanceData], images: ImageSet) -> float | None:
    known = Detections.from_images([ImageDetections.of(own[own.labels < images.num_known]) for own in found])
    matching = Matching(Truth.of(images), known)
    scores, correct = (column[~matching.ignored] for column in (matching.detections.scores, matching.correct))
    return best_f1_threshold(scores, correct, int(matching.counted.sum()))


@torch.no_grad()
def calibrate(loader: ImageLoader, images: ImageSet, rules: Sequence[RejectionRule]) -> dict[str, int]:
    """`rules` must be able to share one run of the network over the held-out `images`."""
    model, cfg, own = loader.model, loader.model.roi_head.test_cfg, []
    for index, batch in loader.batches(loader.dataset(images, as_pixels=rules[0].perturbs_image), "calibration"):
        rois = model.roi_outputs(batch, rules[0])[0]
        own.append((rois, correct_rois(rois, images, images.images[index], cfg)))
    held_out = gathered(own)
    facts = {"calibration_images": len(held_out), "correct_detections": sum(len(correct) for _, correct in held_out)}
    if not facts["correct_detections"]:
        held_out = [(rois, torch.arange(len(rois.logits))[:1]) for rois, _ in held_out]
    for rule in rules:
        rule.calibrate(held_out, cfg)
        if rule.chooses_known_thr:
            # Held-out objects are known however unfamiliar they look, and would pull the threshold below the doubt.
            found = [rule(replace(rois, similarity=None), cfg) for rois, _ in held_out]
            rule.calibrate_known(_best_known_threshold(found, images))
            rule.calibrate(held_out, cfg)
    return facts


@HOOKS.register_module()
class CalibrationHook(ClosingHook):
    """Fills the class memory, if the model has one, and calibrates every rule."""

    def settings(self, stage: Stage) -> list[Any]:
        model, pipeline = stage.cfg.to_dict()["model"], stage.cfg.test_dataloader.dataset.pipeline
        held_out = image_set_digest(stage.task.calibration)
        return [model["test_cfg"], pipeline, held_out, *(model["roi_head"].get(key) for key in UNTRAINED)]

    def close_stage(self, stage: Stage, loader: ImageLoader) -> dict[str, Any]:
        head, facts = loader.model.roi_head, {}
        if getattr(head, "memory", None):
            fill_class_memory(loader, without_augmented(stage.train_images))
        for rules in share_network_runs(head.rules):
            facts = calibrate(loader, stage.task.calibration, list(rules.values()))
        if not facts["correct_detections"] and "roi_head" in stage.trained_heads:
            problem = f"NO CORRECT DETECTION on the {facts['calibration_images']} held-out images"
            advice = "so the thresholds come from each image's best proposal, and mean little. Train for longer"
            print_log(f"{problem}, {advice}.", "current", logging.WARNING)
        return facts


@HOOKS.register_module()
class CalibrateBeforeValidationHook(Hook):
    """A model in training has no thresholds yet. This comes after `EMAHook`, so it sees the validated weights."""

    priority = "LOW"

    def before_val_epoch(self, runner: Any) -> None:
        CalibrationHook().close_stage(runner.stage, runner.loader)
