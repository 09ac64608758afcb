"""What teaching takes from the example images. A taught model stores it, so that later lessons can learn all at once.

Boxes are in the pixels of the network's input. Labels are the taught model's.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from mmunkad.datasets.dataset import OpenSetDataset
from mmunkad.engine.loader import ImageLoader
from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.models.plus.roi_head import boxes_to_refine

NO_CLASS = -1
CANDIDATES = 64  # the trained heads' best boxes in each image
ON_OBJECT, OFF_OBJECT, INSIDE = 0.6, 0.1, 0.3  # two IoUs, and a share of the candidate
LIKE_BOXES = 3  # candidates on each box that are learnt with it
MOST_LABELLED, MOST_UNLABELLED = 2000, 1000  # rows of the classifier
LEAST_ROWS = 20  # of each class, however many classes there are


class Rows(NamedTuple):
    """n boxes for the classifier. One with `NO_CLASS` lies off the drawn boxes, so it may still be on any object."""

    embeddings: Tensor  # (n, C)
    labels: Tensor  # (n,)
    drawn: Tensor  # (n,) bool: one of the user's own boxes
    images: Tensor  # (n,) a number for each image of any lesson

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def where(self, chosen: Tensor) -> "Rows":
        return Rows(*(column[chosen] for column in self))

    def thinned(self) -> "Rows":
        """An equal share for each class, with its drawn boxes first; and a random choice of the unlabelled rows."""
        order = (torch.rand(len(self.labels)) + self.drawn).argsort(descending=True)
        labels = self.labels.unique().tolist()
        share = max(MOST_LABELLED // len(labels), LEAST_ROWS)
        kept = (order[self.labels[order] == own][: MOST_UNLABELLED if own == NO_CLASS else share] for own in labels)
        return self.where(torch.cat(list(kept)))


class Scene(NamedTuple):
    """One image for the locator. The trunk's map is in 8 bits, which halves the size of a taught model's file."""

    codes: Tensor  # (C, H, W) int8
    scales: Tensor  # (C, 1, 1)
    size: Tensor  # (2,) width and height
    boxes: Tensor  # (m, 4)
    labels: Tensor  # (m,)

    @classmethod
    def of(cls, maps: Tensor, size: Tensor, boxes: Tensor, labels: Tensor) -> "Scene":
        scales = maps.float().abs().amax((1, 2), keepdim=True).clamp(min=1e-6) / 127
        return cls((maps / scales).round().to(torch.int8).cpu(), scales.cpu(), size, boxes, labels)

    def maps(self) -> Tensor:
        return (self.codes * self.scales)[None]


class Trial(NamedTuple):
    """One image's drawn boxes and candidates, on which the classifier is tried as if it had not seen that image."""

    image: int
    boxes: Tensor  # (m, 4)
    labels: Tensor  # (m,)
    candidates: Tensor  # (c, 4)
    embeddings: Tensor  # (c, C)
    quality: Tensor  # (c,) how well placed the trained heads think each is


class Samples(NamedTuple):
    rows: Rows
    scenes: list[Scene]

    def stored(self) -> dict[str, Any]:
        """As tensors and plain values."""
        return {"rows": self.rows._asdict(), "scenes": [scene._asdict() for scene in self.scenes]}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Samples":
        return cls(Rows(**stored["rows"]), [Scene(**scene) for scene in stored["scenes"]])


def by_turns(labels: Sequence[Any], each: int, most: int) -> list[int]:
    """Up to `most` images, given their `labels`. The classes choose by turns, up to `each` images for each."""
    images: dict[int, list[int]] = {}
    for index in torch.randperm(len(labels)).tolist():
        for label in set(labels[index].tolist()):
            images.setdefault(label, []).append(index)
    chosen = (own[turn] for turn in range(each) for own in images.values() if turn < len(own))
    return sorted(list(dict.fromkeys(chosen))[:most])


def _rows(trial: Trial, embeddings: Tensor, crowds: Tensor) -> Rows:
    """`embeddings` are those of the drawn boxes."""
    overlaps, avoided = bbox_overlaps(trial.boxes, trial.candidates), torch.cat([trial.boxes, crowds])
    best, nearest = overlaps.topk(min(LIKE_BOXES, len(trial.candidates)))
    away = bbox_overlaps(trial.candidates, avoided, "iof").amax(1) < INSIDE
    away &= overlaps.amax(0) < OFF_OBJECT
    alike = trial.labels[:, None].expand_as(best)[best >= ON_OBJECT]
    labels = torch.cat([trial.labels, alike, torch.full((int(away.sum()),), NO_CLASS)])
    vectors = torch.cat([embeddings, trial.embeddings[nearest[best >= ON_OBJECT]], trial.embeddings[away]])
    return Rows(vectors, labels, torch.arange(len(labels)) < len(embeddings), torch.full_like(labels, trial.image))


@torch.no_grad()
def take_samples(
    loader: ImageLoader, dataset: OpenSetDataset, first_image: int, scenes_of: Sequence[int], done: Callable[[], None]
) -> tuple[Samples, list[Trial]]:
    """The images are numbered from `first_image`. Only those in `scenes_of` give a scene."""
    model, rows, scenes, trials = loader.model, [], [], []
    for index, batch in loader.batches(dataset, "examples"):
        record, x = dataset.images.images[index], model.extract_feat(batch.inputs)
        drawn = torch.tensor(batch.views[0].to_input(record.boxes))
        used = np.flatnonzero(~record.crowd)
        boxes, labels = model.as_learnt(drawn[used]), torch.tensor(record.labels[used])
        outputs = OpenSetFasterRCNN.heads(model, x, batch.sizes)  # the trained ones, also in a taught model
        candidates, quality = outputs.boxes[0, :, 0], outputs.objectness[0].sigmoid()
        quality = (quality if outputs.fit is None else quality * outputs.fit[0]).sqrt()
        best = boxes_to_refine(candidates, quality, torch.zeros_like(quality), CANDIDATES)
        both = torch.cat([boxes.to(candidates), candidates[best]])
        embeddings = model.roi_head.bbox_roi_extractor.embeddings(x, both[None])[0].cpu()
        found = candidates[best].cpu(), embeddings[len(boxes) :], quality[best].cpu()
        trials.append(Trial(first_image + index, drawn[used], labels, *found))
        rows.append(_rows(trials[-1], embeddings[: len(boxes)], drawn[np.flatnonzero(record.crowd)]))
        if index in scenes_of:
            scenes.append(Scene.of(x[0][0], batch.sizes[0], boxes, labels))
        done()
    return Samples(Rows.joined(rows), scenes), trials
