"""How well each class has been learnt: its AP50 on the example images, each named by a fit that has not seen it.

The boxes are those of the trained heads, since the locator has seen every image.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torchvision.ops import batched_nms

from mmunkad.evaluation.curves import known_ap, unweighted
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.truth import Truth
from mmunkad.models.plus.taught import SAME_OBJECT, as_probabilities
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageSet
from mmunkad.teaching.classifier import Fit
from mmunkad.teaching.lesson import Lesson, TaughtClass
from mmunkad.teaching.samples import Trial


def _detections(fit: Fit, trial: Trial) -> ImageDetections:
    named = as_probabilities(fit.scores(trial.embeddings, trial.image) / fit.usual_scores)
    rows, columns = named.nonzero(as_tuple=True)
    boxes, scores = trial.candidates[rows], named[rows, columns].sqrt() * trial.quality[rows]
    best = batched_nms(boxes, scores, columns, SAME_OBJECT)
    return ImageDetections(*(own[best].numpy() for own in (boxes, scores, fit.taught[columns], scores > 0)))


def lesson_of(fit: Fit, trials: Sequence[Trial], images: ImageSet, known_before: int) -> Lesson:
    records = []
    for record, trial in zip(images.images, trials, strict=True):
        no = np.zeros(len(trial.labels), bool)
        records.append(replace(record, boxes=trial.boxes.numpy(), labels=trial.labels.numpy(), difficult=no, crowd=no))
    truth = Truth.of(replace(images, images=tuple(records)))
    matching = Matching(truth, Detections.from_images([_detections(fit, trial) for trial in trials]))
    ap50, classes = 100 * known_ap(matching, unweighted(matching))[:, 0], []
    for label in torch.tensor(truth.labels).unique().tolist():
        found_in = truth.images[truth.labels == label]
        count, is_new = len(set(found_in)), label >= known_before
        estimate = float(ap50[label]) if count > 1 and is_new else None
        classes.append(TaughtClass(images.classes[label], is_new, len(found_in), count, estimate))
    return Lesson(tuple(classes))
