"""The named ways to score open-set detections, one a file."""

from collections.abc import Mapping

import numpy as np

from mmunkad.errors import UserError
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.protocols import coco, dhamija, owod, unkad
from mmunkad.evaluation.result import Result, plain
from mmunkad.evaluation.truth import Truth
from mmunkad.structures.records import ImageSet

PROTOCOLS = {"unkad": unkad.score, "owod": owod.score, "dhamija": dhamija.score, "coco": coco.score}


def evaluate(
    image_set: ImageSet,
    detections: Detections,
    protocol: str = "unkad",
    thresholds: Mapping[str, float | None] | None = None,
) -> Result:
    """Score `detections`. `thresholds` are those that decided `detections.kept`; the result only records them."""
    if protocol not in PROTOCOLS:
        raise UserError(f'there is no protocol "{protocol}"; choose one of {", ".join(PROTOCOLS)}')
    detections.check(image_set)
    truth = Truth.of(image_set)
    figures = PROTOCOLS[protocol](truth, detections)

    def lowest_kept(rows: np.ndarray) -> float | None:
        scores = detections.scores[rows & detections.kept]
        return float(scores.min()) if len(scores) else None

    no_detection = int((np.bincount(detections.images, minlength=len(image_set.images)) == 0).sum())
    names, unknown = image_set.known, detections.labels == image_set.num_known
    return Result(
        protocol=protocol,
        image_set=image_set.name,
        image_counts=truth.image_counts() | {"images_with_no_detection": no_detection},
        thresholds={
            **(thresholds or {}),
            "lowest_kept_known_score": lowest_kept(~unknown),
            "lowest_kept_unknown_score": lowest_kept(unknown),
        },
        metrics={name: plain(figure) for name, figure in figures.metrics.items()},
        class_ap={} if figures.class_ap is None else dict(zip(names, map(plain, figures.class_ap), strict=True)),
        short_classes={level: [names[label] for label in labels] for level, labels in figures.short_classes.items()},
        curves={name: [plain(point) for point in curve] for name, curve in figures.curves.items()},
    )
