"""What each kept detection and each object was taken for."""

from dataclasses import dataclass

import numpy as np

from mmunkad.evaluation.matching import IOU_THR, Matching, paired_iou


@dataclass(frozen=True)
class Pairs:
    """Each row is a kept detection, an object, or one of each that overlap. -1 stands for none."""

    detections: np.ndarray  # into `Matching.detections`
    objects: np.ndarray  # into `Truth`

    @classmethod
    def of(cls, matching: Matching) -> "Pairs":
        """Correct detections take their objects first. Then each other one, best first, takes the free object of
        another class that it overlaps most.
        """
        truth, found = matching.truth, matching.detections
        correct = matching.correct_among(found.kept)
        objects, free = np.where(correct, matching.target, -1), matching.counted.copy()
        free[objects[correct]] = False
        starts = np.searchsorted(truth.images, np.arange(len(truth.closed) + 1))
        wrong = np.flatnonzero(found.kept & ~correct & ~matching.ignored)
        for row in wrong[np.argsort(-found.scores[wrong], kind="stable")]:
            own = np.arange(*starts[found.images[row] : found.images[row] + 2])
            own = own[free[own] & (truth.labels[own] != found.labels[row])]
            overlaps = paired_iou(found.boxes[[row]], truth.boxes[own])
            if overlaps.max(initial=0) >= IOU_THR:
                objects[row] = own[overlaps.argmax()]
                free[objects[row]] = False
        rows, missed = np.flatnonzero(found.kept & ~matching.ignored), np.flatnonzero(free)
        return cls(np.append(rows, np.full(len(missed), -1)), np.append(objects[rows], missed))

    def labels(self, matching: Matching) -> tuple[np.ndarray, np.ndarray]:
        """What each row is, and what it was called. K is unknown, and K + 1 background."""
        background = matching.truth.num_known + 1
        actual, called = (
            np.append(labels, background) for labels in (matching.truth.labels, matching.detections.labels)
        )
        return actual[self.objects], called[self.detections]

    def confusion(self, matching: Matching) -> np.ndarray:
        """(K + 2, K + 2) counts, with a row for what things are and a column for what they were called."""
        counts = np.zeros((matching.truth.num_known + 2,) * 2, np.int64)
        np.add.at(counts, self.labels(matching), 1)
        return counts

    def worst(self, matching: Matching) -> dict[str, np.ndarray]:
        """The rows of each kind of mistake: the most confident detections, and the largest missed objects, first."""
        actual, called = self.labels(matching)
        scores = np.append(matching.detections.scores, 0)[self.detections]
        areas = np.append((matching.truth.boxes[:, 2:] - matching.truth.boxes[:, :2]).prod(1), 0)[self.objects]
        order = np.lexsort([-areas, -scores])
        has_object, has_detection = self.objects >= 0, self.detections >= 0
        kinds = {
            "Wrong names": has_object & has_detection & (actual != called),
            "Boxes on no object, or badly placed": ~has_object,
            "Missed objects": ~has_detection,
        }
        return {title: order[chosen[order]] for title, chosen in kinds.items()}
