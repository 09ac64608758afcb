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
        if not len(curve) or hits[-1] / objects < level:
            short.append(label)
            points = np.arange(len(curve))[-1:]
        else:  # precision is interpolated: the highest at this recall or above, which is always at a hit
            points = np.flatnonzero(matching.correct[rows][curve] & (hits / objects >= level))
        on_wild = truth.wild[images, None] & (truth.name_rank[images, None] < wild_ranks[wild_counts])
        errors = np.cumsum(on_wild, axis=0)[curve[points]]  # (points, wild counts)
        closed_precision += (hits[points] / (points + 1)).max(initial=0)
        open_precision += (hits[points, None] / (points[:, None] + 1 + errors)).max(axis=0, initial=0)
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
