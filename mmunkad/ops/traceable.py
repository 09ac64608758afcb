"""Steps on sizes and counts that work on plain numbers, and that an export to ONNX can follow.

While a model is traced, the sizes of its tensors are themselves tensors. Python's `len`, `min`, `max`, `round` and `if`
would fix them at the values of the traced image. So code that is exported reads `shape`, and uses these functions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Number = Any  # an int, a float, or a tensor with one value


def smaller(a: Number, b: Number) -> Number:
    return torch.where(a < b, a, b) if isinstance(a < b, Tensor) else min(a, b)


def larger(a: Number, b: Number) -> Number:
    return torch.where(a > b, a, b) if isinstance(a > b, Tensor) else max(a, b)


def rounded(value: Number) -> Number:
    return value.round().long() if isinstance(value, Tensor) else round(value)


def vector(values: Sequence[Number], like: Tensor) -> Tensor:
    """`like.new_tensor(values)`."""
    if isinstance(values[0], Tensor):
        return torch.stack(list(values)).to(like.device, like.dtype)
    return like.new_tensor(values)


def padded(lists: Sequence[Tensor]) -> Tensor:
    """(B, n, ...) from each image's own rows, filled up with zeros. An export has one image."""
    return lists[0][None] if len(lists) == 1 else pad_sequence(list(lists), batch_first=True)


def unpadded(batch: Tensor, lists: Sequence[Tensor]) -> Tensor:
    """The rows of `batch` (B, n, ...) that are not those with which `padded(lists)` was filled up."""
    if len(lists) == 1:
        return batch[0]
    if all(len(own) == batch.shape[1] for own in lists):
        return batch.flatten(0, 1)
    return torch.cat([rows[: len(own)] for rows, own in zip(batch, lists, strict=True)])
