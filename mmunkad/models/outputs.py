"""What the network gives for a batch, and what a rejection rule reads for one image.

Shapes: B images, P proposals, R of them real, K known classes. Boxes are (x1, y1, x2, y2).
Labels: `0..K-1` known, `K` unknown. Logits: the K known classes, then unknown if the head has it, and background last.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mmunkad.structures.view import View


class NetworkOutputs(NamedTuple):
    """Tensors whose shapes depend only on the batch size and the config. Boxes are in the pixels of the input."""

    proposals: Tensor  # (B, P, 4)
    objectness: Tensor  # (B, P) the RPN's logit, best first; -inf where a row only fills up the list
    logits: Tensor  # (B, P, K + 1) or (B, P, K + 2)
    boxes: Tensor  # (B, P, K, 4), or (B, P, 1, 4) for class-agnostic regression
    perturbed_logits: Tensor | None = None  # like `logits`, on ODIN's perturbed image
    similarity: Tensor | None = None  # (B, P) to the training boxes of the top known class, in UNKAD+
    fit: Tensor | None = None  # (B, P) the refiner's estimate of each box's IoU; 0 for the boxes that it was not given

    @classmethod
    def joined(cls, batches: Sequence["NetworkOutputs"]) -> "NetworkOutputs":
        fields: list = [None if parts[0] is None else torch.cat(parts) for parts in zip(*batches, strict=True)]
        return cls(*fields)

    def cpu(self) -> "NetworkOutputs":
        fields: list = [None if field is None else field.cpu() for field in self]
        return NetworkOutputs(*fields)


@dataclass
class RoIOutputs:
    """The R real rows of one image's `NetworkOutputs`, with boxes in the image's own pixels."""

    num_known: int
    tau_obj: float
    proposals: Tensor
    objectness: Tensor
    logits: Tensor
    boxes: Tensor
    perturbed_logits: Tensor | None = None
    similarity: Tensor | None = None
    fit: Tensor | None = None

    @classmethod
    def of(cls, outputs: NetworkOutputs, image: int, view: View, num_known: int, tau_obj: float) -> "RoIOutputs":
        count = (outputs.objectness[image] != -math.inf).sum()
        rows = {name: batch[image][:count] for name, batch in outputs._asdict().items() if batch is not None}
        return cls(num_known, tau_obj, **rows | {name: view.to_image(rows[name]) for name in ("proposals", "boxes")})

    @property
    def has_unknown_logit(self) -> bool:
        return self.logits.shape[1] == self.num_known + 2

    @property
    def is_background(self) -> Tensor:
        return self.logits.argmax(1) == self.logits.shape[1] - 1

    @property
    def unknown_boxes(self) -> Tensor:
        """(R, 4): the class-agnostic regression if the head has one, else the proposals."""
        return self.boxes[:, 0] if self.boxes.shape[1] == 1 else self.proposals
