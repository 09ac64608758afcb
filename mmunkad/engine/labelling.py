"""The pass that ends steps 1 and 3: store the proposals, set τ_obj, and write the pseudo-labels."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import barrier, get_dist_info
from mmengine.logging import print_log
from mmengine.structures import InstanceData
from torch import Tensor

from mmunkad.datasets.stored_boxes import PROPOSALS, write_pseudo_labels
from mmunkad.engine.passes import Feeder, gathered, own_share
from mmunkad.errors import UserError
from mmunkad.models import objectness
from mmunkad.structures.records import ImageSet

MOST_PER_IMAGE = 10


def join_shares(shares: list[Path], path: Path, shape: tuple[int, int, int]) -> None:
    """Interleave the processes' rows into one array file, with one row in memory at a time."""
    files = [share.open("rb") for share in shares]
    with path.open("wb") as joined:
        np.lib.format.write_array_header_1_0(joined, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for index in range(shape[0]):
            joined.write(files[index % len(files)].read(shape[1] * shape[2] * 4))
    for file, share in zip(files, shares, strict=True):
        file.close()
        share.unlink()


def unexplained(found: InstanceData, num_known: int, annotated: Tensor, cfg: Mapping[str, Any]) -> np.ndarray:
    """An image's best unknown detections away from its annotated boxes, as rows of a box and a score."""
    rows = torch.column_stack([found.bboxes, found.scores])[found.labels == num_known]
    index = objectness.pseudo_labels(rows[:, :4], rows[:, 4], annotated, 0, cfg["max_iou"], cfg["nms_iou"])
    return rows[index[:MOST_PER_IMAGE]].numpy()


def best_of(candidates: list[np.ndarray], count: int) -> list[np.ndarray]:
    """Leave each image the rows that are among the `count` best of all images."""
    scores = np.sort(np.concatenate([rows[:, 4] for rows in candidates]))[::-1]
    return [rows[rows[:, 4] > scores[count]] for rows in candidates] if count < len(scores) else candidates


@torch.no_grad()
def label(feeder: Feeder, images: ImageSet, folder: Path, cfg: Mapping[str, Any]) -> dict[str, Any]:
    """`cfg` is the stage's `labelling`. Returns what the pass found, in numbers."""
    model, (rank, processes) = feeder.model, get_dist_info()
    length = model.rpn_head.test_cfg.max_per_img
    folder.mkdir(parents=True, exist_ok=True)
    shares = [folder / f"proposals.{index}" for index in range(processes)]
    moments, candidates = [], []
    with shares[rank].open("wb") as share:
        for index, image, sample in feeder.inputs(feeder.dataset(images), "proposals"):
            annotated = torch.tensor(images.images[index].boxes)
            if cfg["by_detector"]:
                rois = model.roi_outputs(image, sample).to("cpu")
                boxes, logits = rois.proposals, rois.objectness
                candidates.append(
                    unexplained(model.roi_head.rule()(rois, model.roi_head.test_cfg), rois.num_known, annotated, cfg)
                )
            else:
                found = model.propose(model.extract_feat(image), sample).cpu()
                boxes, logits = found.bboxes / torch.tensor(sample.scale_factor * 2, dtype=torch.float32), found.logits
            rows = np.full((length, 5), np.nan, "<f4")
            rows[: len(boxes)] = torch.column_stack([boxes, logits])
            share.write(rows.tobytes())
            chosen = objectness.foreground(boxes, annotated, cfg["foreground_iou"])
            moments.append(objectness.moments(logits[chosen]).numpy())
    total = torch.from_numpy(np.sum(gathered(moments), axis=0))
    if total[0] == 0:
        raise UserError(
            f"{images.name}: no proposal overlaps any annotated box, so there is no τ_obj; train for longer"
        )
    mean, deviation, tau_obj = objectness.threshold(total, cfg["deviations"])
    tau_obj = float(model.rpn_head.tau_obj.fill_(tau_obj))
    if rank == 0:
        join_shares(shares, folder / PROPOSALS, (len(images.images), length, 5))
    barrier()

    def unknown_boxes(index: int) -> np.ndarray:
        rows = torch.tensor(np.load(folder / PROPOSALS, mmap_mode="r")[index])
        annotated = torch.tensor(images.images[index].boxes)
        rows = rows[
            objectness.pseudo_labels(rows[:, :4], rows[:, 4], annotated, tau_obj, cfg["max_iou"], cfg["nms_iou"])
        ]
        return torch.column_stack([rows[:, :4], rows[:, 4].sigmoid()]).numpy()

    if not cfg["pseudo_labels"]:
        labels = [np.empty((0, 5), np.float32)] * len(images.images)
    elif cfg["by_detector"]:
        labels = best_of(gathered(candidates), round(cfg["by_detector"] * len(images.images)))
    else:
        labels = gathered([unknown_boxes(index) for index in own_share(range(len(images.images)))])
    facts = {"mu": mean, "sigma": deviation, "tau_obj": tau_obj, "pseudo_labels": sum(map(len, labels))}
    if rank == 0:
        write_pseudo_labels(folder, images, labels, facts)
    barrier()
    summary = f"mu {mean:.3f}, sigma {deviation:.3f}, tau_obj {tau_obj:.3f}"
    if cfg["pseudo_labels"] and not facts["pseudo_labels"]:
        advice = "The unknown class has nothing to learn from; a lower stage.labelling.deviations finds more"
        print_log(f"NO PSEUDO-LABELS in {len(labels)} images ({summary}). {advice}.", "current", logging.WARNING)
    else:
        print_log(f"{facts['pseudo_labels']} pseudo-labels in {len(labels)} images ({summary})", "current")
    return facts
