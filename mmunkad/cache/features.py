"""A frozen trunk's features on disk, one file an image, and beside it the image's pixels if the model looks at them.

A file is named for the content of its image, in a folder named for the trunk and all that comes before it. So a
changed image, trunk or size is never served, and runs that write the same file at once write the same thing.
"""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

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
    shapes: Sequence[tuple[int, int]]  # each image's own H and W; zeros fill the rest

    def __len__(self) -> int:
        return len(self.maps)

    def to(self, target: torch.device | torch.dtype) -> "CachedFeatures":
        return replace(self, maps=self.maps.to(target))

    def one_image(self, index: int) -> "CachedFeatures":
        height, width = self.shapes[index]
        return CachedFeatures(self.maps[index, None, :, :height, :width], [(height, width)])


def write_features(path: Path, features: Tensor) -> None:
    """Store features (H, W, C) in 16 bits: bf16 as it is (numpy holds its bits as int16), fp32 as fp16."""
    _write(path, features.view(torch.int16) if features.dtype == torch.bfloat16 else features.half())


def read_features(paths: Sequence[Path]) -> CachedFeatures:
    """A batch from files of one folder, padded on the right and below to the largest."""
    layouts = [_layout(path) for path in paths]
    shapes = [shape for shape, *_ in layouts]
    batch = np.empty((len(paths), *np.max(shapes, 0)), layouts[0][1])
    for path, (shape, dtype, start), place in zip(paths, layouts, batch, strict=True):
        rows: Any = place[: shape[0]] if shape[1] == place.shape[1] else np.empty(shape, dtype)
        with _naming_damage(path), path.open("rb") as file:
            file.seek(start)
            if file.readinto(rows) != rows.nbytes:
                raise EOFError
        if rows.base is None:  # it could not be read straight into its place
            place[: shape[0], : shape[1]] = rows
        place[shape[0] :] = place[:, shape[1] :] = 0
    stored = torch.from_numpy(batch)
    maps = stored.view(torch.bfloat16) if stored.dtype == torch.int16 else stored
    return CachedFeatures(maps.permute(0, 3, 1, 2), [(height, width) for height, width, _ in shapes])


def pixels_path(features_path: Path) -> Path:
    return features_path.with_suffix(".pixels.npy")


def write_pixels(features_path: Path, pixels: Tensor) -> None:
    _write(pixels_path(features_path), pixels.contiguous())


def read_pixels(features_path: Path) -> Tensor:
    """The file is mapped, so a step that does not look at the pixels does not read them."""
    with _naming_damage(path := pixels_path(features_path)):
        return torch.from_numpy(np.load(path, mmap_mode="c"))


def is_whole(path: Path) -> bool:
    """Whether a cache file is there, and as long as its header says."""
    try:
        shape, dtype, start = read_header(path)
    except (OSError, ValueError, EOFError):
        return False
    return path.stat().st_size == start + math.prod(shape) * dtype.itemsize


def _write(path: Path, values: Tensor) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.save(file, values.cpu().numpy())


def read_header(path: Path) -> tuple[tuple[int, ...], np.dtype, int]:
    """A file's shape and type, and where its values start."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        return shape, dtype, file.tell()


def _layout(path: Path) -> tuple[tuple[int, ...], np.dtype, int]:
    with _naming_damage(path):
        return read_header(path)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError) as error:
        if path.exists():
            set_aside(path, "is damaged")
        raise UserError(f"{path}: this cache file was lost or damaged; run the same command again") from error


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
