"""Each class's figures. The last row is for unknown objects."""

from dataclasses import dataclass

import numpy as np

from mmunkad.evaluation.curves import class_mean, ratio
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.protocols import coco
from mmunkad.structures.records import ImageSet

HEADINGS = ("class", "objects", "precision", "recall", "AP50", "AP50-95")


@dataclass(frozen=True)
class ClassTable:
    """Arrays are (K + 1,). Figures are times 100, and NaN where they are not defined."""

    images: ImageSet
    objects: np.ndarray
    found: np.ndarray  # kept detections, less those on difficult and crowd boxes
    correct: np.ndarray
    coco: dict[str, np.ndarray]  # pycocotools' figures, by the `coco` protocol's names

    @classmethod
    def of(cls, images: ImageSet, matching: Matching) -> "ClassTable":
        truth, detections = matching.truth, matching.detections

        def count(labels: np.ndarray) -> np.ndarray:
            return np.bincount(labels, minlength=truth.num_known + 1)

        found = count(detections.labels[detections.kept & ~matching.ignored])
        correct = count(detections.labels[matching.correct_among(detections.kept)])
        return cls(images, count(truth.labels[matching.counted]), found, correct, coco.by_class(truth, detections))

    def means(self) -> dict[str, float | None]:
        """COCO's AP of the known classes, for `metrics.json`."""
        means = {name: float(class_mean(self.coco[key][:-1])) for name, key in _MEANS.items()}
        return {name: None if np.isnan(mean) else mean for name, mean in means.items()}

    def rows(self) -> list[tuple[str, ...]]:
        """Under `HEADINGS`: each known class, their mean, and unknown if the images have such objects."""
        shares = (100 * ratio(self.correct, total) for total in (self.found, self.objects))
        figures = np.column_stack([*shares, self.coco["AP_50"], self.coco["AP"]])
        rows = [*zip(self.images.known, self.objects, figures, strict=False)]
        rows += [("all known", self.objects[:-1].sum(), class_mean(figures[:-1]))]
        rows += [("unknown", self.objects[-1], figures[-1])] if self.objects[-1] else []
        return [(name, str(count), *("-" if np.isnan(x) else f"{x:.1f}" for x in row)) for name, count, row in rows]

    def about_unknowns(self) -> str:
        boxes = f"{self.found[-1] / len(self.images.images):.2f} unknown boxes an image"
        if not self.objects[-1]:
            return f"{boxes}. No object is annotated as unknown; to score them, hide some classes with --hide."
        return f"{boxes}, with an F1 of {200 * self.correct[-1] / (self.found[-1] + self.objects[-1]):.1f}."

    def __str__(self) -> str:
        rows = [HEADINGS, *self.rows()]
        width = max(len(row[0]) for row in rows)
        lines = [f"{name:<{width}}" + "".join(f"{cell:>11}" for cell in cells) for name, *cells in rows]
        return "\n".join([*lines, self.about_unknowns()])


_MEANS = {"AP50": "AP_50", "AP75": "AP_75", "AP50_95": "AP"}
