"""Keeping out of the pseudo-labels what is likely to be of a known class. The box head would learn to repeat it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmunkad.engine.hooks.class_memory import fill_class_memory
from mmunkad.engine.loader import ImageLoader
from mmunkad.engine.sharing import gathered
from mmunkad.models.detector import Batch, OpenSetFasterRCNN
from mmunkad.models.plus.pseudo_labels import best_proposals, usual_distances
from mmunkad.structures.records import Task

EDGE = 7  # pixels of the network's input


@dataclass(frozen=True)
class Screen:
    """Passes the boxes that lie clear of the image's edge, and are unlike the training boxes of every known class."""

    model: OpenSetFasterRCNN
    least_distances: Tensor | None  # (K,) to each class's nearest boxes in the class memory

    @classmethod
    @torch.no_grad()
    def calibrated(cls, loader: ImageLoader, task: Task, stranger_than: float) -> "Screen":
        """A box must be further from its nearest class than the share `stranger_than` of held-out objects are."""
        model, own = loader.model, []
        if not getattr(model.roi_head, "memory", None):
            return cls(model, None)
        fill_class_memory(loader, task.train)
        for index, batch in loader.batches(loader.dataset(task.calibration), "held-out objects"):
            boxes, logits = model.proposals(batch)
            annotated = model.as_proposed(torch.tensor(task.calibration.images[index].boxes), batch.views[0])
            nearest = _nearest_classes(model, batch, boxes[best_proposals(boxes, logits, annotated)])
            own.append([column.numpy() for column in nearest])
        distances, labels = (torch.from_numpy(np.concatenate(column)) for column in zip(*gathered(own), strict=True))
        if not len(distances):
            return cls(model, None)
        usual = usual_distances(distances, labels, task.train.num_known)
        # A new object is further than the k-th of n with the chance 1 - k / (n + 1). With few, that matters.
        least = np.quantile((distances / usual[labels]).numpy(), stranger_than, method="weibull")
        return cls(model, usual * float(least))

    def __call__(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """Those of one image's `rows`, of a box and a score, that pass."""
        (view,), boxes = batch.views, torch.from_numpy(rows[:, :4])
        inside = view.to_input(boxes)
        passes = torch.cat([inside[:, :2], inside.new_tensor(view.size) - inside[:, 2:]], 1).gt(EDGE).all(1)
        if self.least_distances is not None:
            distances, labels = _nearest_classes(self.model, batch, boxes)
            passes &= distances > self.least_distances[labels]
        return rows[passes.numpy()]


def _nearest_classes(model: OpenSetFasterRCNN, batch: Batch, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """For boxes (n, 4) in one image's own pixels: the cosine distance to the nearest class, and that class."""
    head, inside = model.roi_head, batch.views[0].to_input(boxes).to(model.device)
    embeddings = head.bbox_roi_extractor.embeddings(model.extract_feat(batch.inputs), inside[None])[0]
    similarity, labels = head.memory.by_class(embeddings).max(1)
    return (1 - similarity).clamp(min=1e-4).cpu(), labels.cpu()
