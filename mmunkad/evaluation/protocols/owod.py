"""The open-world detection protocol of ORE, OpenDet, PROB and their followers."""

import numpy as np

from mmunkad.evaluation.curves import average_precision, class_mean, known_ap, ratio, unweighted
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.result import Figures
from mmunkad.evaluation.truth import Truth

RECALL = 0.8
SCORE_CUT = 0.05  # ORE's and OpenDet's detectors give nothing below it, and A-OSE counts all that they give


def wilderness_impact(matching: Matching) -> tuple[np.ndarray, list[int]]:
    """WI at each class's first point nearest `RECALL`, and the classes that never reach it."""
    errors, judged, short = 0, 0, []
    for label in range(matching.truth.num_known):
        rows, objects = matching.rows(label), len(matching.object_images(label))
        if not objects:
            continue
        recall = np.cumsum(matching.correct[rows]) / objects
        if recall.max(initial=0) < RECALL:
            short.append(label)
        if len(recall):
            head = slice(rows.start, rows.start + np.abs(recall - RECALL).argmin() + 1)
            errors += matching.misnames[head].sum()
            judged += (~matching.ignored[head]).sum()
    return ratio(errors, judged), short


def score(truth: Truth, detections: Detections) -> Figures:
    matching = Matching(truth, detections, strict=True)
    weights = unweighted(matching)
    ap = 100 * known_ap(matching, weights)
    impact, short = wilderness_impact(matching)
    errors = matching.misnames & (matching.detections.scores >= SCORE_CUT)
    objects = len(matching.object_images(truth.num_known))
    metrics = {
        "mAP": class_mean(ap),
        "mAP_closed": 100 * class_mean(known_ap(matching, weights * truth.closed[:, None])),
        "mAP_11_point": 100 * class_mean(known_ap(matching, weights, eleven_points=True)),
        "WI": 100 * impact,
        "U_recall": 100 * ratio((matching.correct & matching.unknown).sum(), objects),
        "U_AP": 100 * average_precision(matching, truth.num_known, weights),
        "U_AP_11_point": 100 * average_precision(matching, truth.num_known, weights, eleven_points=True),
        "A_OSE": errors.sum(),
        "misnamed_objects": len(np.unique(matching.unknown_target[errors])),
        "unknown_objects": objects,
    }
    return Figures(metrics, ap, {RECALL: short})
