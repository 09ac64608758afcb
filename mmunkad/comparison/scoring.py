"""Several runs' detections, scored on the same images and the same bootstrap resamples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mmunkad.comparison.bootstrap import resample
from mmunkad.comparison.diagnostics import Diagnostics
from mmunkad.comparison.equal_recall import KnownRanking
from mmunkad.comparison.halves import PARITY, half_indices
from mmunkad.errors import UserError
from mmunkad.evaluation.curves import class_mean
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.protocols import unkad
from mmunkad.evaluation.truth import Truth
from mmunkad.structures.records import ImageSet

HALVED_SETS = ("wr1", "coco")


@dataclass(frozen=True, eq=False)
class RuleDetections:
    """One rejection rule's output."""

    rule: str
    detections: dict[str, Detections]  # by test-set key; the open set is needed, the others may be missing
    threshold: float | None
    score_thr: float


@dataclass(frozen=True, eq=False)
class RunDetections:
    """One trained model's output under each rule."""

    name: str
    method: str  # "standard", "UNKAD" or "UNKAD+"
    tests: dict[str, ImageSet]
    rules: list[RuleDetections]
    # By test-set key: (images, 2, 2), [known, unknown] x [sum of foreground objectness probabilities, their count].
    objectness: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ScoredRule:
    """One row of the comparison. Figures are arrays, as in `bootstrap`."""

    run: RunDetections
    rule: RuleDetections
    mean_ap: np.ndarray
    map_set: str  # the key of the set that `mean_ap` is from
    figures: dict[tuple[str, str], dict[str, np.ndarray]]  # by test-set key and "all", "even" or "odd"
    known_ranking: KnownRanking  # on the open set
    diagnostics: Diagnostics  # on the open set


def open_set_key(tests: dict[str, ImageSet]) -> str:
    """The test set that the open-set metrics are read from."""
    return next((key for key in ("wr1", "test") if key in tests), "closed")


class Comparison:
    def __init__(self, runs: Sequence[RunDetections]):
        _check(runs)
        self.runs, self.tests = runs, runs[0].tests
        self.open_set = open_set_key(self.tests)
        self.truths = {key: Truth.of(image_set) for key, image_set in self.tests.items()}
        self.weights = {(key, "all"): resample(truth) for key, truth in self.truths.items()}
        for key in self.tests.keys() & HALVED_SETS:
            for which in PARITY:
                self.weights[key, which] = resample(self.truths[key], half_indices(self.tests[key], which))
        self.rows = [self._score(run, rule) for run in runs for rule in run.rules]

    def open_figures(self, row: ScoredRule) -> dict[str, np.ndarray]:
        return row.figures[self.open_set, "all"]

    def best(self, rows: Sequence[ScoredRule]) -> ScoredRule:
        """The row with the highest U-F1 on the open set."""
        return max(rows, key=lambda row: np.nan_to_num(self.open_figures(row)["U_F1"][0]))

    def _score(self, run: RunDetections, rule: RuleDetections) -> ScoredRule:
        matchings, figures = {}, {}
        for key, found in rule.detections.items():
            found.check(self.tests[key])
            map_only = key == "closed" != self.open_set
            truth = self.truths[key]
            matchings[key] = Matching(truth, found[found.labels < truth.num_known] if map_only else found)
            for part in ("all", *PARITY):
                if not map_only and (key, part) in self.weights:
                    figures[key, part] = unkad.open_set_figures(matchings[key], self.weights[key, part])
        map_set = "closed" if "closed" in matchings else self.open_set
        mean_ap = class_mean(unkad.class_ap(matchings[map_set], self.weights[map_set, "all"]))
        matching = matchings[self.open_set]
        return ScoredRule(run, rule, mean_ap, map_set, figures, KnownRanking(matching), Diagnostics.of(matching))


def _contents(image_set: ImageSet) -> dict[str, object]:
    records = image_set.images
    return {
        "images": [record.name for record in records],
        "classes": (image_set.classes, image_set.num_known),
        "annotations": [
            (
                record.closed,
                *(array.tolist() for array in (record.boxes, record.labels, record.difficult, record.crowd)),
            )
            for record in records
        ],
    }


def _check(runs: Sequence[RunDetections]) -> None:
    if not runs:
        raise UserError("there is nothing to compare; name at least one run")
    for name, count in Counter(run.name for run in runs).items():
        if count > 1:
            raise UserError(f'{count} runs are named "{name}"; give each run once, under a name of its own')
    first, fix = runs[0], "compare only runs with the same test data and known classes"
    expected = {key: _contents(image_set) for key, image_set in first.tests.items()}
    for run in runs:
        if run.tests.keys() != first.tests.keys():
            sets, others = ", ".join(run.tests), ", ".join(first.tests)
            raise UserError(f'run "{run.name}" has the test sets {sets}, but "{first.name}" has {others}; {fix}')
        for key, image_set in run.tests.items():
            for what, contents in _contents(image_set).items():
                if contents != expected[key][what]:
                    raise UserError(f'runs "{first.name}" and "{run.name}" have different {what} in "{key}"; {fix}')
        key = open_set_key(run.tests)
        if not run.rules or any(key not in rule.detections for rule in run.rules):
            raise UserError(f'run "{run.name}" needs at least one rule, and detections on "{key}" for each rule')
