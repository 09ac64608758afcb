"""UNKAD+'s second round of pseudo-labels: the detector's best unknown detections, as rows of a box and a score."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmunkad.models.pseudo_labels import pseudo_labels

MOST_PER_IMAGE = 10


def unexplained(found: InstanceData, num_known: int, annotated: Tensor, cfg: Mapping[str, Any]) -> np.ndarray:
    """An image's best unknown detections away from its annotated boxes."""
    rows = torch.column_stack([found.bboxes, found.scores])[found.labels == num_known]
    index = pseudo_labels(rows[:, :4], rows[:, 4], annotated, 0, cfg["max_iou"], cfg["nms_iou"])
    return rows[index[:MOST_PER_IMAGE]].numpy()


def best_of(candidates: list[np.ndarray], count: int) -> list[np.ndarray]:
    """Leave each image the rows that are among the `count` best of all images."""
    scores = np.sort(np.concatenate([rows[:, 4] for rows in candidates]))[::-1]
    return [rows[rows[:, 4] > scores[count]] for rows in candidates] if count < len(scores) else candidates
