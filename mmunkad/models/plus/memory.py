"""The frozen trunk's embeddings of the training boxes of each known class.

A box head calls a zebra a horse with full confidence. The trunk does not: a zebra is far from every horse it was shown.
"""

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class ClassMemory(nn.Module):
    """Unit vectors for about `size` boxes, shared equally among the classes. A place that is not used holds zeros."""

    examples: Tensor

    def __init__(self, num_known: int, channels: int, size: int = 8000, neighbours: int = 5) -> None:
        super().__init__()
        self.neighbours = neighbours
        places = min(max(size // num_known, 4 * neighbours), 1000)
        self.register_buffer("examples", torch.zeros(num_known, places, channels, dtype=torch.bfloat16))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """(R,): the mean cosine of `embeddings` (R, C) to the nearest examples of their classes `labels` (R,)."""
        return self._of_nearest(self._cosines(embeddings)[torch.arange(labels.shape[0], device=labels.device), labels])

    def by_class(self, embeddings: Tensor) -> Tensor:
        """(R, K): the same for every class."""
        return self._of_nearest(self._cosines(embeddings))

    def _cosines(self, embeddings: Tensor) -> Tensor:
        return (embeddings @ self.examples.flatten(0, 1).to(embeddings.dtype).T).unflatten(1, self.examples.shape[:2])

    def _of_nearest(self, cosines: Tensor) -> Tensor:
        nearest = cosines.float().topk(self.neighbours).values
        return nearest.sum(-1) / (nearest != 0).sum(-1).clamp(min=1)
