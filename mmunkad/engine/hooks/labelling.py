"""The pass that ends steps 1 and 3: store the proposals, set τ_obj, and write the pseudo-labels."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmengine.dist import barrier, get_dist_info, is_main_process
from mmengine.logging import print_log
from torch import Tensor

from mmunkad.cache.augmented import without_augmented
from mmunkad.cache.digests import image_set_digest
from mmunkad.datasets.stored_boxes import PROPOSALS, PSEUDO_LABELS, ROW_BYTES, StoredProposals, write_pseudo_labels
from mmunkad.engine.hooks.calibration import CalibrationHook
from mmunkad.engine.hooks.closing import ClosingHook
from mmunkad.engine.hooks.screening import Screen
from mmunkad.engine.loader import ImageLoader
from mmunkad.engine.sharing import gathered, own_share
from mmunkad.engine.stage import Stage
from mmunkad.errors import UserError
from mmunkad.models import objectness
from mmunkad.models.detector import Batch, OpenSetFasterRCNN
from mmunkad.models.plus.pseudo_labels import best_of, best_proposals, break_even, unexplained
from mmunkad.models.pseudo_labels import pseudo_labels
from mmunkad.runtime.files import atomic_path, remove
from mmunkad.structures.records import ImageRecord, ImageSet

MOST_CANDIDATES = 50  # of one image


@HOOKS.register_module()
class PseudoLabelHook(ClosingHook):
    """Its settings are the config's `stage.labelling`."""

    files = (PROPOSALS, PSEUDO_LABELS)

    @staticmethod
    def _labelling(stage: Stage) -> dict[str, Any]:
        """Until the box head has been trained, there is no detector to label with."""
        return stage.cfg.stage.labelling.to_dict() | (
            {} if "roi_head" in stage.trained_heads else {"by_detector": None}
        )

    def settings(self, stage: Stage) -> list[Any]:
        cfg, labelling = stage.cfg, self._labelling(stage)
        calibration = []
        if labelling["by_detector"]:
            calibration = CalibrationHook().settings(stage)
        elif labelling.get("stranger_than") is not None:
            calibration = [image_set_digest(stage.task.calibration), cfg.model.roi_head.get("memory")]
        return [labelling, cfg.model.test_cfg.rpn, cfg.test_dataloader.dataset.pipeline, *calibration]

    def close_stage(self, stage: Stage, loader: ImageLoader) -> dict[str, Any]:
        labelling, screen = self._labelling(stage), None
        facts = CalibrationHook().close_stage(stage, loader) if labelling["by_detector"] else {}
        if labelling.get("stranger_than") is not None:
            screen = Screen.calibrated(loader, stage.task, labelling["stranger_than"])
        return facts | label(loader, stage.train_images, stage.partial, labelling, screen)


class _Findings(NamedTuple):
    """What the pass keeps of one image."""

    moments: np.ndarray  # of the foreground proposals' logits
    annotated_scores: np.ndarray  # the objectness probability of each annotated object that was found
    candidates: np.ndarray  # for pseudo-labels, as rows of a box and a score; none for the paper's rule


def _look_at(
    model: OpenSetFasterRCNN, batch: Batch, record: ImageRecord, cfg: Mapping[str, Any], screen: Screen | None
) -> tuple[Tensor, Tensor, _Findings]:
    """One image's proposals and their logits, and what labelling needs to know of it."""
    annotated, candidates = model.as_proposed(torch.tensor(record.boxes), batch.views[0]), np.empty((0, 5), np.float32)
    if cfg["by_detector"]:
        rule = model.roi_head.rule()
        rois = model.roi_outputs(batch, rule)[0]
        boxes, logits, found = rois.proposals, rois.objectness, rule(rois, model.roi_head.test_cfg)
        found = found[(found.labels == rois.num_known) & (found.kept | (cfg["by_detector"] is not True))]
        candidates = unexplained(found.bboxes, found.scores, annotated, cfg)
    else:
        boxes, logits = model.proposals(batch)
        if cfg.get("break_even"):
            candidates = unexplained(boxes, logits.sigmoid(), annotated, cfg)[:MOST_CANDIDATES]
    moments = objectness.moments(logits[objectness.foreground(boxes, annotated, cfg["foreground_iou"])])
    scores = logits[best_proposals(boxes, logits, annotated)].sigmoid()
    return (
        boxes,
        logits,
        _Findings(moments.numpy(), scores.numpy(), screen(batch, candidates) if screen else candidates),
    )


@torch.no_grad()
def label(
    loader: ImageLoader, images: ImageSet, folder: Path, cfg: Mapping[str, Any], screen: Screen | None = None
) -> dict[str, Any]:
    """`cfg` is the stage's `labelling`. Returns what the pass found, in numbers.

    An augmented image gets only proposals. Its pseudo-labels are those of the images that it was made from.
    """
    model, own, labelled = loader.model, [], without_augmented(images)

    def own_proposals() -> Iterator[Tensor]:
        dataset = loader.dataset(images, as_pixels=bool(cfg["by_detector"]) and model.roi_head.rule().perturbs_image)
        for index, batch in loader.batches(dataset, "proposals"):
            if index < len(labelled.images):
                boxes, logits, findings = _look_at(model, batch, images.images[index], cfg, screen)
                own.append(findings)
            else:
                boxes, logits = model.proposals(batch)
            yield torch.column_stack([boxes, logits])

    _store_proposals(own_proposals(), folder, len(images.images), model.rpn_head.test_cfg.max_per_img)
    moments, annotated_scores, candidates = zip(*gathered(own), strict=True)
    total = torch.from_numpy(np.sum(moments, axis=0))
    if total[0] == 0:
        raise UserError(
            f"{images.name}: no proposal overlaps any annotated box, so there is no τ_obj; train for longer"
        )
    mean, deviation, tau_obj = objectness.threshold(total, cfg["deviations"])
    tau_obj = float(model.rpn_head.tau_obj.fill_(tau_obj))

    follows_data = cfg["by_detector"] is True or bool(cfg.get("break_even") and not cfg["by_detector"])
    if not cfg["pseudo_labels"]:
        labels = [np.empty((0, 5), np.float32)] * len(labelled.images)
    elif cfg["by_detector"] is True:
        labels = list(candidates)
    elif cfg["by_detector"]:
        labels = best_of(candidates, round(cfg["by_detector"] * len(candidates)))
    elif follows_data:
        least = break_even(np.concatenate(annotated_scores), np.concatenate(candidates)[:, 4], cfg["break_even"])
        labels = [rows[rows[:, 4] >= least] for rows in candidates]
    else:
        labels = _above_threshold(StoredProposals(folder / PROPOSALS, len(images.images)), labelled, tau_obj, cfg)
    facts = {"mu": mean, "sigma": deviation, "tau_obj": tau_obj, "pseudo_labels": sum(map(len, labels))}
    if is_main_process():
        write_pseudo_labels(folder, labelled, labels, facts)
    barrier()
    summary = f"mu {mean:.3f}, sigma {deviation:.3f}, tau_obj {tau_obj:.3f}"
    if cfg["pseudo_labels"] and not (facts["pseudo_labels"] or follows_data):
        advice = "The unknown class has nothing to learn from; a lower stage.labelling.deviations finds more"
        print_log(f"NO PSEUDO-LABELS in {len(labels)} images ({summary}). {advice}.", "current", logging.WARNING)
    else:
        print_log(f"{facts['pseudo_labels']} pseudo-labels in {len(labels)} images ({summary})", "current")
    return facts


def _above_threshold(
    proposals: StoredProposals, images: ImageSet, tau_obj: float, cfg: Mapping[str, Any]
) -> list[np.ndarray]:
    """The paper's pseudo-labels of each image, as rows of a box and a score."""
    own = []
    for index in own_share(range(len(images.images))):
        rows, annotated = torch.tensor(proposals[index]), torch.tensor(images.images[index].boxes)
        rows = rows[pseudo_labels(rows[:, :4], rows[:, 4], annotated, tau_obj, cfg["max_iou"], cfg["nms_iou"])]
        own.append(torch.column_stack([rows[:, :4], rows[:, 4].sigmoid()]).numpy())
    return gathered(own)


def _store_proposals(own: Iterable[Tensor], folder: Path, images: int, length: int) -> None:
    """Each process writes its share of the images to a file, and the first one interleaves those files."""
    rank, processes = get_dist_info()
    shares = [folder / f"proposals.{index}" for index in range(processes)]
    with atomic_path(shares[rank]) as partial, partial.open("wb") as share:
        for rows in own:
            share.write(
                np.pad(rows.numpy(), ((0, length - len(rows)), (0, 0)), constant_values=np.nan).astype("<f4").data
            )
    barrier()
    if is_main_process():
        with atomic_path(folder / PROPOSALS) as partial, partial.open("wb") as joined, ExitStack() as stack:
            files = [stack.enter_context(path.open("rb")) for path in shares]
            header = {"descr": "<f4", "fortran_order": False, "shape": (images, length, 5)}
            np.lib.format.write_array_header_1_0(joined, header)
            for index in range(images):
                joined.write(files[index % processes].read(length * ROW_BYTES))
        for path in shares:
            remove(path)
    barrier()
