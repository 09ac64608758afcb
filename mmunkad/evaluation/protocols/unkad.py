"""The paper's metrics (eq. 9 to 14), with counts pooled over classes. `weights` is as in `curves`."""

import numpy as np

from mmunkad.evaluation.curves import average_precision, class_mean, known_ap, ratio, total, unweighted
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.result import Figures
from mmunkad.evaluation.truth import Truth


def outcomes(matching: Matching) -> dict[str, np.ndarray]:
    """Five (n,) masks that split the kept detections, less those on `difficult` and crowd boxes."""
    correct = matching.correct_among(matching.detections.kept)
    wrong = matching.detections.kept & ~correct & ~matching.ignored
    open_set = matching.misnames | matching.truth.wild[matching.detections.images]
    return {
        "TP_c": ~matching.unknown & correct,
        "FP_c": ~matching.unknown & wrong & ~open_set,
        "FP_o": ~matching.unknown & wrong & open_set,
        "TP_o": matching.unknown & correct,
        "FP_u": matching.unknown & wrong,
    }


def class_ap(matching: Matching, weights: np.ndarray) -> np.ndarray:
    """(K, B) VOC07's AP times 100, on the closed images, or on all if none is closed."""
    closed = matching.truth.closed
    return 100 * known_ap(matching, weights * closed[:, None] if closed.any() else weights, eleven_points=True)


def open_set_figures(matching: Matching, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Every metric but mAP, (B,) each."""
    truth, images, masks = matching.truth, matching.detections.images, outcomes(matching)

    def count(mask: np.ndarray) -> np.ndarray:
        return total(images[mask], weights)

    counts = {name: count(mask) for name, mask in masks.items()}
    tp_c, fp_c, fp_o, tp_o, fp_u = counts.values()
    objects = total(matching.object_images(truth.num_known), weights)
    errors = matching.misnames & matching.detections.kept
    counts = {
        "A_OSE": count(errors),
        "misnamed_objects": total(truth.images[np.unique(matching.unknown_target[errors])], weights),
        **counts,
        "known_objects": total(truth.images[matching.counted], weights) - objects,
        "unknown_objects": objects,
    }
    shares = {
        "WI": ratio(tp_c, tp_c + fp_c) * ratio(tp_c + fp_c + tp_o + fp_o, tp_c + tp_o) - 1,
        "WI_no_rej": ratio(fp_o, tp_c + fp_c),
        "U_recall": ratio(tp_o, objects),
        "U_precision": ratio(tp_o, tp_o + fp_u),
        "U_F1": np.where(objects > 0, ratio(2 * tp_o, tp_o + fp_u + objects), np.nan),
        "U_AP": average_precision(matching, truth.num_known, weights),
        "U_precision_annotated": ratio(tp_o, tp_o + count(masks["FP_u"] & ~truth.closed[images])),
        "U_recall_100": ratio(count(matching.correct & matching.best_unknown(100)), objects),
    }
    return {name: 100 * share for name, share in shares.items()} | {k: n.astype(np.int64) for k, n in counts.items()}


def score(truth: Truth, detections: Detections) -> Figures:
    matching = Matching(truth, detections)
    weights = unweighted(matching)
    ap = class_ap(matching, weights)
    map_all = 100 * class_mean(known_ap(matching, weights, eleven_points=True))
    return Figures({"mAP": class_mean(ap), "mAP_all": map_all, **open_set_figures(matching, weights)}, ap)
