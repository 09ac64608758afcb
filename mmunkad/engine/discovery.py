"""Pseudo-labelling as a tool: the objects that a data set's labels missed."""

from collections import defaultdict

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from mmunkad.engine.passes import Feeder
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.discovered import Discovery
from mmunkad.evaluation.grouping import group_by_look, nearest_class
from mmunkad.evaluation.metric import detection_arrays
from mmunkad.models.objectness import pseudo_labels
from mmunkad.structures.records import ImageSet

EXAMPLES = 500  # annotated boxes of each class that proposed boxes are compared with
PART = 0.8  # a box with this share inside an annotated box of its own class is a part of that object


def _candidates(
    feeder: Feeder, images: ImageSet, as_data_label: Tensor
) -> tuple[Detections, np.ndarray, dict[int, list[np.ndarray]]]:
    """What the model keeps away from the annotated boxes, its looks, and the looks of the classes that it lacks."""
    model, head = feeder.model, feeder.model.roi_head
    examples, found, looks = defaultdict[int, list](list), [], []
    for index, image, sample in feeder.inputs(feeder.dataset(images), "discovering"):
        record, (features,) = images.images[index], model.extract_feat(image)
        kept = head.rule()(model.roi_outputs(features, sample), head.test_cfg).cpu()
        kept, annotated = kept[kept.kept], torch.tensor(record.boxes)
        kept = kept[pseudo_labels(kept.bboxes, kept.scores, annotated, tau_obj=0)]
        kept.labels = as_data_label[kept.labels]
        found.append(detection_arrays(kept))
        boxes = torch.cat([kept.bboxes, annotated]) * torch.tensor(sample.scale_factor * 2)
        both = head.bbox_roi_extractor.looks([features], boxes.to(features.device)).cpu().numpy()
        looks.append(both[: len(kept)].copy())
        for label, look in zip(record.labels.tolist(), both[len(kept) :], strict=True):
            if label not in as_data_label and len(examples[label]) < EXAMPLES:
                examples[label].append(look.copy())
    return Detections.from_images(found), np.concatenate(looks), examples


@torch.no_grad()
def discover(feeder: Feeder, model_classes: list[str], images: ImageSet) -> Discovery:
    """The model's classes need not be the data's.

    A box is of a known class if the model gives it that name, or, for a class that the model lacks, if it looks like
    that class's annotated boxes.
    """
    unknown, labels = images.num_known, {name.casefold(): label for label, name in enumerate(images.known)}
    as_data_label = torch.tensor([labels.get(name.casefold(), unknown) for name in model_classes] + [unknown])
    found, looks, examples = _candidates(feeder, images, as_data_label)
    nameless = np.flatnonzero(found.labels == unknown)
    named = nearest_class(looks[nameless], {label: np.stack(own) for label, own in examples.items()})
    found.labels[nameless[named >= 0]] = named[named >= 0]

    def is_a_part(row: int) -> bool:
        record = images.images[found.images[row]]
        same_class = torch.tensor(record.boxes[record.labels == found.labels[row]])
        return bool((bbox_overlaps(torch.tensor(found.boxes[row, None]), same_class, "iof") > PART).any())

    rows = np.array([row for row in np.argsort(-found.scores, kind="stable") if not is_a_part(row)], np.int64)
    found, groups = found[rows], np.full(len(rows), -1)
    groups[found.labels == unknown] = group_by_look(looks[rows][found.labels == unknown])
    return Discovery(images, found, groups)
