"""What the network says about one image, before any rejection rule.

Shapes: R RoIs, K known classes. Boxes are (x1, y1, x2, y2).
Labels: `0..K-1` known, `K` unknown. Logits: the K known classes, then unknown if the head has it, and background last.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass
class RoIOutputs:
    num_known: int
    tau_obj: float
    proposals: Tensor  # (R, 4)
    objectness: Tensor  # (R,) the RPN's logit
    logits: Tensor  # (R, K + 1) or (R, K + 2)
    boxes: Tensor  # (R, K, 4), or (R, 1, 4) for class-agnostic regression
    perturbed_logits: Tensor | None = None  # like `logits`, on ODIN's perturbed image
    similarity: Tensor | None = None  # (R,) to the training boxes of the top known class

    def to(self, device: str | torch.device) -> "RoIOutputs":
        moved: dict = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **moved)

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
