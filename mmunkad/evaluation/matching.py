"""VOC's matching of detections to objects, for all images and classes at once.

A detection tries only the object of its class that it overlaps most, which does not depend on any other detection.
So matching is two independent steps: find that object, then give each object to the first detection that tried it.
"""

from functools import cached_property

import numpy as np

from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.truth import Truth

IOU_THR = 0.5


def ranking(detections: Detections, truth: Truth) -> np.ndarray:
    """The order by class, then by falling score. Ties break by file name, then box, never by the input's order."""
    order = np.argsort(-detections.scores)
    scores = detections.scores[order]
    same = np.flatnonzero(scores[1:] == scores[:-1])
    tied = np.zeros(len(order), bool)
    tied[same] = tied[same + 1] = True
    ties = detections[order[tied]]  # few rows: a six-key sort of all of them would be most of the evaluation's time
    keys = (~ties.kept, *ties.boxes.T[::-1], truth.name_rank[ties.images], -ties.scores)
    order[tied] = order[tied][np.lexsort(keys)]
    labels = detections.labels[order].astype(np.min_scalar_type(truth.num_known))  # small integers sort by radix
    return order[np.argsort(labels, kind="stable")]


def paired_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """IoU of `a[i]` with `b[i]`, both (n, 4), measured with VOC's +1 pixel."""
    sides = np.maximum(np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]) + 1, 0)
    overlap = sides[:, 0] * sides[:, 1]
    area_a, area_b = ((box[:, 2] - box[:, 0] + 1) * (box[:, 3] - box[:, 1] + 1) for box in (a, b))
    return overlap / np.maximum(area_a + area_b - overlap, 1e-6)


class Matching:
    """What each of n detections lies on. Every (n,) array follows `self.detections`, whose row i is
    row `order[i]` of those given.

    With `strict`, an overlap needs IoU above 0.5 rather than at least 0.5. With `count_difficult`, `difficult` boxes
    are objects like any other.
    """

    def __init__(self, truth: Truth, detections: Detections, strict: bool = False, count_difficult: bool = False):
        self.truth, self.strict = truth, strict
        self.order = ranking(detections, truth)
        self.detections = detections[self.order]
        self.unknown = self.detections.labels == truth.num_known  # (n,) labelled unknown
        self.counted = ~truth.crowd & (count_difficult | ~truth.difficult)  # (m,) the boxes that are objects
        self.target = self._most_overlapped(self.detections.labels, np.argsort(~self.counted, kind="stable"))
        self.ignored = np.append(~self.counted, False)[self.target]  # (n,) neither right nor wrong
        self._bounds = np.searchsorted(self.detections.labels, np.arange(truth.num_known + 2))

    def rows(self, label: int) -> slice:
        """The detections of one class, best first."""
        return slice(self._bounds[label], self._bounds[label + 1])

    def object_images(self, label: int) -> np.ndarray:
        """The image of each object of one class."""
        return self.truth.images[self.counted & (self.truth.labels == label)]

    def correct_among(self, chosen: np.ndarray) -> np.ndarray:
        """(n,) the true positives if there were no detections but the `chosen` ones."""
        rows = np.flatnonzero(chosen & (self.target >= 0) & ~self.ignored)
        correct = np.zeros(len(chosen), bool)
        correct[rows[np.unique(self.target[rows], return_index=True)[1]]] = True
        return correct

    @cached_property
    def correct(self) -> np.ndarray:
        """(n,) the true positives among all detections, kept or not."""
        return self.correct_among(np.ones(len(self.target), bool))

    @cached_property
    def unknown_target(self) -> np.ndarray:
        """(n,) the unknown object that a detection of any label overlaps most, or -1."""
        labels = np.full(len(self.target), self.truth.num_known)
        return self._most_overlapped(labels, np.flatnonzero(self.counted))

    @cached_property
    def misnames(self) -> np.ndarray:
        """(n,) the open-set errors: known-labelled detections that overlap an unknown object."""
        return ~self.unknown & (self.unknown_target >= 0)

    def best_unknown(self, count: int) -> np.ndarray:
        """(n,) the `count` best unknown detections of each image."""
        rows = np.flatnonzero(self.unknown)
        rows = rows[np.argsort(self.detections.images[rows], kind="stable")]
        images = self.detections.images[rows]
        best = np.zeros(len(self.unknown), bool)
        best[rows] = np.arange(len(rows)) - np.searchsorted(images, images) < count
        return best

    def _most_overlapped(self, labels: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """(n,) the box among `candidates` that has the detection's image and `labels[i]` and overlaps it most, or -1.

        Of equal overlaps, the earlier candidate wins. IoU is in float32, as in MMDetection.
        """
        truth, stride = self.truth, self.truth.num_known + 1
        groups = (truth.images * stride + truth.labels)[candidates]
        order = np.argsort(groups, kind="stable")
        candidates, groups = candidates[order], np.append(groups[order], np.iinfo(np.int64).max)
        wanted = self.detections.images * stride + labels
        target, best = np.full(len(wanted), -1), np.zeros(len(wanted), np.float32)
        rows, places = np.arange(len(wanted)), np.searchsorted(groups, wanted)
        while (alive := groups[places] == wanted[rows]).any():  # each pass tries the next box of every group
            rows, places = rows[alive], places[alive]
            boxes = self.detections.boxes.take(rows, axis=0).astype(np.float32, copy=False)
            iou = paired_iou(boxes, truth.boxes.take(candidates[places], axis=0))
            better = iou > best[rows]
            best[rows[better]], target[rows[better]] = iou[better], candidates[places[better]]
            places += 1
        return np.where(best > IOU_THR if self.strict else best >= IOU_THR, target, -1)
