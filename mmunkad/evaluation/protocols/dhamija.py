"""Wilderness impact as in Dhamija et al., "The Overlooked Elephant of Object Detection: Open Set"."""

import numpy as np

from mmunkad.evaluation.curves import class_mean, known_ap, ratio, unweighted
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.result import Figures
from mmunkad.evaluation.truth import Truth

RECALLS = (0.1, 0.3, 0.5)
STEPS = 10


def wilderness_impact(matching: Matching, level: float, wild_counts: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """WI at recall `level` for each number of wild images, taken in name order; and the classes that fall short."""
    truth = matching.truth
    wild_ranks = np.append(np.sort(truth.name_rank[truth.wild]), len(truth.wild))
    closed_precision, open_precision, short = 0.0, np.zeros(len(wild_counts)), []
    for label in range(truth.num_known):
        rows, objects = matching.rows(label), truth.closed[matching.object_images(label)].sum()
        if not objects:
            continue
        images = matching.detections.images[rows]
        curve = np.flatnonzero(truth.closed[images] & ~matching.ignored[rows])
        hits = np.cumsum(matching.correct[rows][curve])
        point = int(np.searchsorted(hits / objects, level))
        if point == len(curve):
            short.append(label)
            point -= 1
        if point >= 0:
            above = images[: curve[point]]
            errors = np.searchsorted(np.sort(truth.name_rank[above[truth.wild[above]]]), wild_ranks[wild_counts])
            closed_precision += hits[point] / (point + 1)
            open_precision += hits[point] / (point + 1 + errors)
    return ratio(closed_precision, open_precision) - 1, short


def score(truth: Truth, detections: Detections) -> Figures:
    matching = Matching(truth, detections, count_difficult=True)
    wild_counts = np.unique(np.arange(STEPS + 1) * truth.wild.sum() // STEPS)
    ratios = ratio(wild_counts, truth.closed.sum())
    ap = 100 * known_ap(matching, unweighted(matching) * truth.closed[:, None], eleven_points=True)
    metrics, curves, short = {"mAP": class_mean(ap)}, {"wilderness_ratios": ratios}, {}
    for level in RECALLS:
        impact, short[level] = wilderness_impact(matching, level, wild_counts)
        metrics[f"WI_{level}"], curves[f"WI_{level}_curve"] = 100 * impact[-1], 100 * impact
    return Figures(metrics, ap, short, curves)
