"""Augmented images: zoomed, flipped and recoloured parts of the training images.

A frozen trunk runs once an image, so they are made before training, and then treated like any other training image.
They do not depend on the boxes, so corrected labels or other known classes use the same cached files.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from tqdm import trange

from mmunkad.cache.digests import digest, image_digests
from mmunkad.cache.folder import cache_root
from mmunkad.runtime.files import atomic_path
from mmunkad.runtime.images import read_image
from mmunkad.structures.records import ImageRecord, ImageSet
from mmunkad.structures.view import View

WHOLE_ZOOM, QUARTER_ZOOM = (1.0, 1.4), (0.6, 1.3)
COLOUR_CHANGE = 0.3  # of saturation and of brightness, either way
LEAST_SHOWN = 0.3  # an object with less of its box in the picture is not learnt
GREY = (114, 114, 114)


@dataclass(frozen=True)
class Part:
    """A `view` of a training image, whose top left lies at `corner` in the new image."""

    source: int
    view: View
    corner: tuple[int, int]
    flipped: bool
    saturation: float
    brightness: float

    def picture(self, record: ImageRecord) -> Image.Image:
        window = self.view.to_image(np.array([0.0, 0, *self.view.size])).clip(0, (record.width, record.height) * 2)
        picture = Image.fromarray(read_image(record.path)).resize(self.view.size, box=tuple(window))
        picture = ImageEnhance.Brightness(ImageEnhance.Color(picture).enhance(self.saturation)).enhance(self.brightness)
        return ImageOps.mirror(picture) if self.flipped else picture

    def moved(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The source's boxes (n, 4) in the new image, and the share (n,) of each that it shows."""
        whole = self.view.to_input(boxes)
        boxes = whole.clip(0, self.view.size * 2)
        sides = boxes[:, 2:] - boxes[:, :2]
        shown = sides.prod(1) * (sides >= 1).all(1) / (whole[:, 2:] - whole[:, :2]).prod(1).clip(1e-6)
        if self.flipped:
            boxes[:, [0, 2]] = self.view.size[0] - boxes[:, [2, 0]]
        return (boxes + self.corner * 2).astype(np.float32), shown

    def objects(self, record: ImageRecord) -> tuple[np.ndarray, ...]:
        """The boxes, labels, `difficult` and `crowd` marks of the objects that it shows."""
        boxes, shown = self.moved(record.boxes)
        columns = boxes, record.labels, record.difficult, record.crowd | (shown < LEAST_SHOWN)
        return tuple(column[shown > 0] for column in columns)


@dataclass(frozen=True, eq=False)
class AugmentedImage(ImageRecord):
    """In an image set, these come after all other images."""

    parts: Sequence[Part] = ()

    def carried(self, boxes: Sequence[np.ndarray]) -> np.ndarray:
        """Of each training image's `boxes`, those that it shows."""
        moved = (part.moved(boxes[part.source]) for part in self.parts)
        return np.concatenate([own[shown >= LEAST_SHOWN] for own, shown in moved])


def without_augmented(images: ImageSet) -> ImageSet:
    return replace(images, images=tuple(each for each in images.images if not isinstance(each, AugmentedImage)))


def _part(
    source: int, record: ImageRecord, place: Sequence[int], area: float, flip: bool, random: np.random.RandomState
) -> Part:
    """A random window of the image, scaled to `area` pixels, that fills as much of the box `place` as it can."""
    image = np.array([record.width, record.height])
    scale = math.sqrt(area / image.prod())
    size = np.minimum(np.subtract(place[2:], place[:2]), image * scale).astype(int).clip(1)
    x, y = (random.rand(2) * (image - size / scale).clip(0)).tolist()
    width, height = size.tolist()
    view = View((scale, scale), (width, height), (width, height), (x, y))
    return Part(source, view, (place[0], place[1]), flip, *(1 + COLOUR_CHANGE * random.uniform(-1, 1, 2)).tolist())


def _layouts(
    records: Sequence[ImageRecord], most_pixels: int, flip: bool, seed: int
) -> Iterator[tuple[tuple[int, int], list[Part]]]:
    """Each new image's size and parts. By turns: one image, flipped and zoomed in; and four that meet in the middle."""
    random = np.random.RandomState(seed)
    singles, quarters = (  # every image has its turn before any has a second
        itertools.chain.from_iterable(random.permutation(len(records)).tolist() for _ in itertools.count())
        for _ in range(2)
    )
    for number in itertools.count():
        whole = number % 2 == 0
        sources = [next(singles)] if whole else [next(quarters) for _ in range(4)]
        first = records[sources[0]]
        shrink = min(math.sqrt(most_pixels / (first.width * first.height)), 1)
        width, height = (max(round(side * shrink), 4) for side in (first.width, first.height))
        x, y = (width, height) if whole else (round(side * random.uniform(0.35, 0.65)) for side in (width, height))
        places, parts = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)], []
        for source, place in zip(sources, places, strict=False):
            zoom = math.exp(random.uniform(*np.log(WHOLE_ZOOM if whole else QUARTER_ZOOM)))
            flipped = (random.rand() < 0.5 or whole) and flip
            parts.append(_part(source, records[source], place, width * height * zoom**2, flipped, random))
        yield (width, height), parts


def augmented_images(images: ImageSet, count: int, most_pixels: int, flip: bool, seed: int = 0) -> list[AugmentedImage]:
    """`count` new images of at most about `most_pixels` each. A larger count gives the same ones, and more."""
    records, made = images.images, []
    contents = image_digests(record.path for record in records)
    numbers = trange(count, desc="augmented images", delay=3, mininterval=3)
    for number, (size, parts) in zip(numbers, _layouts(records, most_pixels, flip, seed), strict=False):
        name = digest(size, [(contents[part.source], replace(part, source=0)) for part in parts])
        if not (path := cache_root() / "mosaics" / f"{name}.jpg").is_file():
            picture = Image.new("RGB", size, GREY)
            for part in parts:
                picture.paste(part.picture(records[part.source]), part.corner)
            with atomic_path(path) as partial:
                picture.save(partial, "JPEG", quality=95, subsampling=0)
        objects = zip(*(part.objects(records[part.source]) for part in parts), strict=True)
        boxes, labels, difficult, crowd = map(np.concatenate, objects)
        made.append(AugmentedImage(f"<augmented {number}>", path, *size, boxes, labels, difficult, crowd, parts=parts))
    return made
