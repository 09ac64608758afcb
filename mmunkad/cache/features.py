"""A frozen trunk's features on disk, one file an image.

A file is named for the content of its image, in a folder named for the trunk and all that comes before it. So a
changed image, trunk or size is never served, and runs that write the same file at once write the same thing.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mmunkad.errors import UserError
from mmunkad.runtime.files import atomic_path, set_aside

AHEAD = 16  # images


@dataclass(frozen=True)
class CachedFeatures:
    """What the frozen trunk gives for a batch of images. The model takes it in their place."""

    maps: Tensor  # (B, C, H, W), channels-last

    def __len__(self) -> int:
        return len(self.maps)

    def to(self, target: torch.device | torch.dtype) -> "CachedFeatures":
        return CachedFeatures(self.maps.to(target))


def write_features(path: Path, features: Tensor) -> None:
    """Store features (H, W, C) in 16 bits: bf16 as it is (numpy holds its bits as int16), fp32 as fp16."""
    stored = features.view(torch.int16) if features.dtype == torch.bfloat16 else features.half()
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.save(file, stored.cpu().numpy())


def read_features(paths: Sequence[Path]) -> CachedFeatures:
    """A batch from files of one folder. They have one layout, so each is read straight into its place."""
    path = paths[0]
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            (shape, _, dtype), start = np.lib.format.read_array_header_1_0(file), file.tell()
        batch = np.empty((len(paths), *shape), dtype)
        for path, place in zip(paths, batch, strict=True):
            with path.open("rb") as file:
                file.seek(start)
                if file.readinto(place) != place.nbytes:
                    raise EOFError
    except (OSError, ValueError, EOFError) as error:
        if path.exists():
            set_aside(path, "is damaged")
        raise UserError(f"{path}: this cache file was lost or damaged; run the same command again") from error
    stored = torch.from_numpy(batch)
    return CachedFeatures((stored.view(torch.bfloat16) if stored.dtype == torch.int16 else stored).permute(0, 3, 1, 2))


def reading_ahead(indices: Iterable[int], paths: Sequence[Path] | None) -> Iterator[int]:
    """Yield `indices`, and ask the system for each one's file a little before, so that the disk works meanwhile."""
    waiting = deque[int]()
    for index in indices:
        if paths is not None and hasattr(os, "posix_fadvise"):
            with suppress(OSError), paths[index].open("rb", buffering=0) as file:  # reading will name a lost file
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
        waiting.append(index)
        if len(waiting) > AHEAD:
            yield waiting.popleft()
    yield from waiting
