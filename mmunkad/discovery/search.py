"""Finding the objects that a data set's labels missed."""

from collections import defaultdict

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from mmunkad.discovery.grouping import group_by_appearance, nearest_class
from mmunkad.discovery.result import Discovery
from mmunkad.engine.loader import ImageLoader
from mmunkad.evaluation.detections import Detections
from mmunkad.models.pseudo_labels import pseudo_labels
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageSet

EXAMPLES = 500  # annotated boxes of each class that proposed boxes are compared with
PART = 0.8  # a box with this share inside an annotated box of its own class is a part of that object


def _candidates(
    loader: ImageLoader, images: ImageSet, as_data_label: Tensor
) -> tuple[Detections, np.ndarray, dict[int, list[np.ndarray]]]:
    """The kept detections away from the annotated boxes, their embeddings, and, for each class that the model lacks,
    the embeddings of its annotated boxes.
    """
    model, examples, found, embeddings = loader.model, defaultdict[int, list](list), [], []
    for index, batch in loader.batches(loader.dataset(images), "discovering"):
        record, features = images.images[index], model.extract_feat(batch.inputs)
        kept = model.postprocess(model.heads(features, batch.sizes), batch.views)[0].cpu()
        kept, annotated = kept[kept.kept], torch.tensor(record.boxes)
        kept = kept[pseudo_labels(kept.bboxes, kept.scores, annotated, tau_obj=0)]
        kept.labels = as_data_label[kept.labels]
        found.append(ImageDetections.of(kept))
        boxes = batch.views[0].to_input(torch.cat([kept.bboxes, annotated])).to(model.device)
        both = model.roi_head.bbox_roi_extractor.embeddings(features, boxes[None])[0].cpu().numpy()
        embeddings.append(both[: len(kept)].copy())
        for label, embedding in zip(record.labels.tolist(), both[len(kept) :], strict=True):
            if label not in as_data_label and len(examples[label]) < EXAMPLES:
                examples[label].append(embedding.copy())
    return Detections.from_images(found), np.concatenate(embeddings), examples


@torch.no_grad()
def search(loader: ImageLoader, model_classes: list[str], images: ImageSet) -> Discovery:
    """The model's classes need not be the data's.

    A box is of a known class if the model gives it that name, or, for a class that the model lacks, if it looks like
    that class's annotated boxes.
    """
    unknown, labels = images.num_known, {name.casefold(): label for label, name in enumerate(images.known)}
    as_data_label = torch.tensor([labels.get(name.casefold(), unknown) for name in model_classes] + [unknown])
    found, embeddings, examples = _candidates(loader, images, as_data_label)
    nameless = np.flatnonzero(found.labels == unknown)
    named = nearest_class(embeddings[nameless], {label: np.stack(own) for label, own in examples.items()})
    found.labels[nameless[named >= 0]] = named[named >= 0]

    def is_a_part(row: int) -> bool:
        record = images.images[found.images[row]]
        same_class = torch.tensor(record.boxes[record.labels == found.labels[row]])
        return bool((bbox_overlaps(torch.tensor(found.boxes[row, None]), same_class, "iof") > PART).any())

    rows = np.array([row for row in np.argsort(-found.scores, kind="stable") if not is_a_part(row)], np.int64)
    found, groups = found[rows], np.full(len(rows), -1)
    groups[found.labels == unknown] = group_by_appearance(embeddings[rows][found.labels == unknown])
    return Discovery(images, found, groups, embeddings[rows])
