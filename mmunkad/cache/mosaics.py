"""Mosaics: several training images shrunk into one. They add small objects, and need only one pass of the trunk."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image
from tqdm import trange

from mmunkad.cache.digests import digest, image_digests
from mmunkad.cache.folder import cache_root
from mmunkad.runtime.files import atomic_path
from mmunkad.runtime.images import read_image
from mmunkad.structures.records import ImageRecord, ImageSet


def _mosaic(name: str, tiles: Sequence[ImageRecord], contents: Sequence[str], grid: int, size: int) -> ImageRecord:
    side = size // grid
    corners = [(index % grid * side, index // grid * side) for index in range(len(tiles))]
    path = cache_root() / "mosaics" / f"{digest(contents, size)}.jpg"
    if not path.is_file():
        picture = Image.new("RGB", (side * grid, side * grid))
        for tile, corner in zip(tiles, corners, strict=True):
            picture.paste(Image.fromarray(read_image(tile.path)).resize((side, side)), corner)
        with atomic_path(path) as partial:
            picture.save(partial, "JPEG", quality=95)
    boxes = [
        tile.boxes * side / np.tile([tile.width, tile.height], 2) + np.tile(corner, 2)
        for tile, corner in zip(tiles, corners, strict=True)
    ]
    labels, difficult, crowd = (
        np.concatenate([getattr(tile, field) for tile in tiles]) for field in ("labels", "difficult", "crowd")
    )
    return ImageRecord(
        name, path, side * grid, side * grid, np.vstack(boxes).astype(np.float32), labels, difficult, crowd
    )


def with_mosaics(images: ImageSet, share: float, most: int, grids: Sequence[int], size: int, seed: int = 0) -> ImageSet:
    """Add `share` mosaics for each image, but at most `most`: about `size` pixels square, with `grids` tiles a side."""
    records, random = images.images, np.random.RandomState(seed)
    contents = image_digests(record.path for record in records)
    mosaics, queue = [], list[int]()
    for number in trange(min(round(share * len(records)), most), desc="mosaics", delay=3, mininterval=3):
        grid = grids[number % len(grids)]
        while len(queue) < grid**2:  # every image has its turn before any has a second
            queue[:0] = random.permutation(len(records)).tolist()
        chosen = [queue.pop() for _ in range(grid**2)]
        name = f"<mosaic {number}>"
        mosaics.append(_mosaic(name, [records[i] for i in chosen], [contents[i] for i in chosen], grid, size))
    return replace(images, images=(*records, *mosaics))
