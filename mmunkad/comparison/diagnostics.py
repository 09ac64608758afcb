"""What lies behind a row's figures: its curves, the wrong names that it gives, and cases to look at."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from mmunkad.evaluation.curves import precision_recall, unweighted
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.protocols import unkad

CASES = 6
CURVE_POINTS = 200
WILDERNESS_STEPS = 10


@dataclass(frozen=True)
class Case:
    """A detection, an unknown object, or both."""

    image: int
    box: np.ndarray | None = None
    label: int | None = None
    score: float | None = None
    object_box: np.ndarray | None = None
    category: int | None = None  # into `ImageSet.classes`


@dataclass(frozen=True)
class Diagnostics:
    precision_recall: np.ndarray  # (p, 2) U-recall and U-precision, times 100
    wilderness: dict[str, np.ndarray]  # `WI` and `WI_no_rej` -> (p, 2) wilderness ratio and that metric
    wrong_names: Counter[tuple[int, int]]  # (unknown category, known label) -> objects
    cases: dict[str, list[Case]]  # `hits`, `wrong_names`, `false_alarms`, `misses`

    @classmethod
    def of(cls, matching: Matching) -> "Diagnostics":
        precision, recall = precision_recall(matching, matching.truth.num_known, unweighted(matching))
        points = np.unique(np.linspace(0, len(recall) - 1, min(len(recall), CURVE_POINTS)).astype(int))
        errors = _best_first(matching, matching.misnames & matching.detections.kept)
        objects, first = np.unique(matching.unknown_target[errors], return_index=True)
        categories, labels = matching.truth.categories[objects], matching.detections.labels[errors[first]]
        wrong_names = Counter(zip(categories.tolist(), labels.tolist(), strict=True))
        return cls(100 * np.hstack([recall, precision])[points], _wilderness(matching), wrong_names, _cases(matching))


def _wilderness(matching: Matching) -> dict[str, np.ndarray]:
    """WI as wild images join the others in name order."""
    truth = matching.truth
    if truth.wild.all() or not truth.wild.any():
        return {}
    counts = np.unique(np.arange(WILDERNESS_STEPS + 1) * truth.wild.sum() // WILDERNESS_STEPS)
    wild_place = np.searchsorted(np.sort(truth.name_rank[truth.wild]), truth.name_rank)
    weights = ~truth.wild[:, None] | (wild_place[:, None] < counts)
    figures = unkad.open_set_figures(matching, weights.astype(np.float64))
    return {name: np.column_stack([counts / (~truth.wild).sum(), figures[name]]) for name in ("WI", "WI_no_rej")}


def _best_first(matching: Matching, chosen: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(chosen)
    return rows[np.argsort(-matching.detections.scores[rows], kind="stable")]


def _from_different_images(rows: np.ndarray, images: np.ndarray) -> np.ndarray:
    return rows[np.sort(np.unique(images[rows], return_index=True)[1])[:CASES]]


def _cases(matching: Matching) -> dict[str, list[Case]]:
    truth, found, outcomes = matching.truth, matching.detections, unkad.outcomes(matching)

    def detected(row: int) -> Case:
        target = matching.unknown_target[row]
        beneath = (truth.boxes[target], int(truth.categories[target])) if target >= 0 else ()
        return Case(int(found.images[row]), found.boxes[row], int(found.labels[row]), found.scores[row], *beneath)

    masks = {
        "hits": outcomes["TP_o"],
        "wrong_names": outcomes["FP_o"] & matching.misnames,
        "false_alarms": outcomes["FP_u"],
    }
    cases = {
        kind: [detected(row) for row in _from_different_images(_best_first(matching, mask), found.images)]
        for kind, mask in masks.items()
    }
    objects = np.flatnonzero(matching.counted & (truth.labels == truth.num_known))
    missed = np.setdiff1d(objects, matching.unknown_target[found.kept])
    missed = missed[np.argsort(-(truth.boxes[missed, 2:] - truth.boxes[missed, :2]).prod(axis=1), kind="stable")]
    cases["misses"] = [
        Case(int(truth.images[box]), object_box=truth.boxes[box], category=int(truth.categories[box]))
        for box in _from_different_images(missed, truth.images)
    ]
    return cases
