"""Counts, precision-recall curves and AP of a matching.

`weights` is (I, B): how often each of I images counts in each of B variants of the image set. A column of ones is the
set itself, zeros leave images out, and a bootstrap resample is a column of draw counts. A figure is (B,), and NaN
where it is not defined.
"""

import numpy as np
from scipy import sparse

from mmunkad.evaluation.matching import Matching

# Holds 0.30000000000000004, which a recall of exactly 0.3 misses; published figures and `VOCMetric` do the same.
ELEVEN_POINTS = np.arange(0, 1.1, 0.1)


def unweighted(matching: Matching) -> np.ndarray:
    return np.ones((len(matching.truth.closed), 1))


def ratio(numerator: np.ndarray | float, denominator: np.ndarray | float) -> np.ndarray:
    return numerator / np.where(denominator == 0, np.nan, denominator)


def total(images: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted number of things, given the image that each is on."""
    return (np.bincount(images, minlength=len(weights)).astype(weights.dtype) @ weights).astype(np.float64)


def running_totals(images: np.ndarray, hit: np.ndarray, miss: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The hits and the misses so far, (t, B) each, at each of the t hits in a ranked list of detections."""
    hits = np.cumsum(hit)
    miss = miss & (hits < hit.sum())
    # Row i counts, by image, the misses that rank between hits i - 1 and i.
    gaps = sparse.csr_array((np.ones(miss.sum(), weights.dtype), (hits[miss], images[miss])), (hit.sum(), len(weights)))
    return [np.cumsum(steps, axis=0, dtype=np.float64) for steps in (weights[images[hit]], gaps @ weights)]


def precision_recall(matching: Matching, label: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Precision and recall, (t, B) each, at the t true positives of a class: the only points that AP depends on."""
    rows = matching.rows(label)
    correct = matching.correct[rows]
    tp, fp = running_totals(matching.detections.images[rows], correct, ~correct & ~matching.ignored[rows], weights)
    return tp / np.maximum(tp + fp, 1), tp / np.maximum(total(matching.object_images(label), weights), 1)


def average_precision(matching: Matching, label: int, weights: np.ndarray, eleven_points: bool = False) -> np.ndarray:
    precision, recall = precision_recall(matching, label, weights)
    envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
    if eleven_points:
        first_reaching = np.array([(recall < level).sum(axis=0) for level in ELEVEN_POINTS])
        area = np.take_along_axis(np.pad(envelope, ((0, 1), (0, 0))), first_reaching, axis=0).mean(axis=0)
    else:
        area = (np.diff(recall, axis=0, prepend=0) * envelope).sum(axis=0)
    return np.where(total(matching.object_images(label), weights) > 0, area, np.nan)


def known_ap(matching: Matching, weights: np.ndarray, eleven_points: bool = False) -> np.ndarray:
    """(K, B) the AP of each known class."""
    labels = range(matching.truth.num_known)
    return np.array([average_precision(matching, label, weights, eleven_points) for label in labels])


def class_mean(figures: np.ndarray) -> np.ndarray:
    """The mean over the first axis, of the classes for which the figure is defined."""
    return ratio(np.nansum(figures, axis=0), (~np.isnan(figures)).sum(axis=0))


def best_f1_threshold(scores: np.ndarray, correct: np.ndarray, objects: int, slack: float = 0.01) -> float | None:
    """The middle of the thresholds whose F1 is within `slack` of the best; None if no detection is `correct`.

    On few images the very best is partly luck, and often lies right at the edge of the good range.
    """
    if not correct.any():
        return None
    order = np.argsort(-scores, kind="stable")
    f1 = 2 * correct[order].cumsum() / (np.arange(1, len(order) + 1) + objects)
    good, falling = np.flatnonzero(f1 >= f1.max() - slack), np.append(scores[order], 0)
    return float(falling[good[0]] + falling[good[-1] + 1]) / 2
