"""UNKAD+'s pseudo-labels, as rows of a box and a score. Their number follows the data.

Step 1 takes the proposals that are as object-like as the annotated objects. Step 3 takes the detector's unknown boxes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from mmunkad.models.pseudo_labels import pseudo_labels

MOST_PER_IMAGE = 10  # where the number of labels is fixed beforehand
LOWEST_SHARE = 0.15  # no proposal is labelled that scores as low as this share of the annotated objects


def best_proposals(proposals: Tensor, logits: Tensor, annotated: Tensor) -> Tensor:
    """For each annotated box that some proposal finds, the index of the best such proposal."""
    found = box_iou(proposals, annotated) >= 0.5
    if not found.any():
        return torch.zeros(0, dtype=torch.long)
    return logits[:, None].where(found, -torch.inf).argmax(0)[found.any(0)]


def break_even(annotated: np.ndarray, others: np.ndarray, cost: float) -> float:
    """The least score of a label: it maximises the `annotated` scores from it up, less `cost` for each of the `others`.

    Below it, boxes with no annotation come so much faster than annotated ones that most cannot be objects.
    """
    scores = np.concatenate([[np.inf], annotated, others])
    gains = np.concatenate([[0], np.ones(len(annotated)), np.full(len(others), -cost)])
    order = np.argsort(-scores, kind="stable")
    floor = np.quantile(annotated, LOWEST_SHARE) if len(annotated) else np.inf
    return float(max(scores[order][gains[order].cumsum().argmax()], floor))


def usual_distances(distances: Tensor, labels: Tensor, num_known: int) -> Tensor:
    """(K,): each class's median of `distances`. A class with few of them stays near the median of all."""
    usual = distances.median().repeat(num_known)
    for label in labels.unique():
        own = distances[labels == label]
        usual[label] *= (own.median() / usual[label]) ** (len(own) / (len(own) + 5))
    return usual


def unexplained(boxes: Tensor, scores: Tensor, annotated: Tensor, cfg: Mapping[str, Any]) -> np.ndarray:
    """An image's distinct boxes away from its annotated ones, best first."""
    index = pseudo_labels(boxes, scores, annotated, 0, cfg["max_iou"], cfg["nms_iou"])
    return torch.column_stack([boxes, scores])[index].numpy()


def best_of(candidates: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
    """Leave each image the rows that are among the `count` best of all images."""
    candidates = [rows[:MOST_PER_IMAGE] for rows in candidates]
    scores = np.sort(np.concatenate([rows[:, 4] for rows in candidates]))[::-1]
    return [rows[rows[:, 4] > scores[count]] for rows in candidates] if count < len(scores) else candidates
