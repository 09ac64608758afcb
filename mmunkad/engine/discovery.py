"""Pseudo-labelling as a tool: the objects that a data set's labels missed."""

from collections import defaultdict

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps

from mmunkad.datasets.records import ImageSet
from mmunkad.engine.passes import Feeder
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.discovered import Discovery
from mmunkad.evaluation.grouping import group_by_look, nearest_class
from mmunkad.models.objectness import pseudo_labels

EXAMPLES = 500  # annotated boxes of each class that proposed boxes are compared with
PART = 0.8  # a box with this share inside an annotated box of its own class is a part of that object


@torch.no_grad()
def discover(feeder: Feeder, model_classes: list[str], images: ImageSet) -> Discovery:
    """What the model keeps away from the annotated boxes. The model's classes need not be the data's.

    A box is of a known class if the model gives it that name, or, for a class that the model lacks, if it looks like
    that class's annotated boxes.
    """
    model, head, unknown = feeder.model, feeder.model.roi_head, images.num_known
    names = {name.casefold(): label for label, name in enumerate(images.known)}
    as_data_label = torch.tensor([names.get(name.casefold(), unknown) for name in model_classes] + [unknown])
    examples, found, looks = defaultdict(list), [], []
    for index, image, sample in feeder.inputs(feeder.dataset(images), "discovering"):
        record, (features,) = images.images[index], model.extract_feat(image)
        kept = head.rule()(model.roi_outputs(features, sample), head.test_cfg).cpu()
        kept, annotated = kept[kept.kept], torch.tensor(record.boxes)
        kept = kept[pseudo_labels(kept.bboxes, kept.scores, annotated, tau_obj=0)]
        found.append([kept.bboxes.numpy(), kept.scores.numpy(), as_data_label[kept.labels].numpy(), kept.kept.numpy()])
        boxes = torch.cat([kept.bboxes, annotated]) * torch.tensor(sample.scale_factor * 2)
        both = head.bbox_roi_extractor.looks([features], boxes.to(features.device)).half().cpu().numpy()
        looks.append(both[: len(kept)].copy())
        for label, look in zip(record.labels.tolist(), both[len(kept) :], strict=True):
            if label not in as_data_label and len(examples[label]) < EXAMPLES:
                examples[label].append(look.astype(np.float32))

    boxes = Detections.from_images(found)
    order = np.argsort(-boxes.scores, kind="stable")
    boxes, vectors = boxes[order], np.concatenate(looks)[order].astype(np.float32)
    nameless = np.flatnonzero(boxes.labels == unknown)
    named = nearest_class(vectors[nameless], {label: np.stack(own) for label, own in examples.items()})
    boxes.labels[nameless[named >= 0]] = named[named >= 0]
    for row in np.flatnonzero(boxes.labels < unknown):
        record = images.images[boxes.images[row]]
        same = torch.tensor(record.boxes[record.labels == boxes.labels[row]])
        boxes.kept[row] = not (bbox_overlaps(torch.tensor(boxes.boxes[row, None]), same, "iof") > PART).any()
    boxes, vectors = boxes[boxes.kept], vectors[boxes.kept]
    groups = np.full(len(boxes), -1)
    groups[boxes.labels == unknown] = group_by_look(vectors[boxes.labels == unknown])
    return Discovery(images, boxes, groups)
