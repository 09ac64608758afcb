"""Finding the image that a results entry means."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from mmunkad.errors import UserError, only_answer
from mmunkad.structures.records import ImageRecord, ImageSet

LEFT_OUT = -1

ImageKey = tuple[str | None, int | str | None]  # an entry's `file_name`, or else its `image_id`


def path_parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _number(image_id: int | str | None) -> str:
    """VOC's id "000012" is often written as 12."""
    return str(image_id).lstrip("0")


class ImageIndex:
    """Each look-up gives all the images that fit equally well."""

    def __init__(self, records: Iterable[ImageRecord]):
        self._by_base_name: dict[tuple[str, ...], list[ImageRecord]] = defaultdict(list)
        self._by_number: dict[str, list[ImageRecord]] = defaultdict(list)
        for record in records:
            for base_name in {path_parts(record.name)[-1:], (record.path.name,)}:
                self._by_base_name[base_name].append(record)
            if record.image_id is not None:
                self._by_number[_number(record.image_id)].append(record)

    def fitting(self, key: ImageKey) -> list[ImageRecord]:
        file_name, image_id = key
        if file_name:
            return self.named(file_name) or self.copied_to(file_name)
        return [] if image_id is None else self.with_id(image_id)

    def named(self, file_name: str) -> list[ImageRecord]:
        """The images of that name, else those whose path ends with it."""
        parts = path_parts(file_name)
        records = self._by_base_name.get(parts[-1:], [])
        return [record for record in records if path_parts(record.name) == parts] or [
            record
            for record in records
            if parts in (path_parts(str(record.path))[-len(parts) :], path_parts(record.name)[-len(parts) :])
        ]

    def copied_to(self, file_name: str) -> list[ImageRecord]:
        """The images whose name ends `file_name`, as when a detector ran on a copy in another folder."""
        parts = path_parts(file_name)
        records = self._by_base_name.get(parts[-1:], [])
        return [record for record in records if (name := path_parts(record.name)) == parts[-len(name) :]]

    def with_id(self, image_id: int | str) -> list[ImageRecord]:
        records = self._by_number.get(_number(image_id), [])
        return [record for record in records if isinstance(image_id, str) and record.image_id == image_id] or records


class ImageResolver:
    """Gives the place in `image_set` of each of the `keys` of one results file, or `LEFT_OUT` for another image.

    Splits may use the same names and ids. A key that fits images in two of them is an error, unless the user has stated
    the set and every key fits it.
    """

    def __init__(
        self,
        image_set: ImageSet,
        all_images: Callable[[], Iterable[ImageRecord]],
        keys: Collection[ImageKey],
        set_is_stated: bool,
    ) -> None:
        self.image_set, self.all_images = image_set, all_images
        self.inside = ImageIndex(image_set.images)
        self.places = {record.name: place for place, record in enumerate(image_set.images)}
        self.is_settled = set_is_stated and all(self.inside.fitting(key) for key in keys)
        self.is_joined = len({type(record.image_id) for record in image_set.images}) > 1  # VOC's and COCO's ids collide
        self.spellings: dict[str, tuple[str, bool]] = {}  # image name -> a file_name tied to it, and whether as a copy

    @cached_property
    def everything(self) -> ImageIndex:
        others = {record.name: record for record in self.all_images() if record.name not in self.places}
        return ImageIndex([*self.image_set.images, *others.values()])

    def place(self, key: ImageKey) -> int:
        file_name, image_id = key
        if not file_name and image_id is None:
            raise UserError('names no image; add "file_name" or "image_id"')
        what = f'image "{file_name}"' if file_name else f"image_id {json.dumps(image_id)}"
        is_sure = file_name in self.places or (self.is_settled and not (self.is_joined and isinstance(image_id, int)))
        index = self.inside if is_sure else self.everything
        if not (found := index.fitting(key)):
            raise UserError(f"{what} is not in {self.image_set.name}; give the data that the detections were made on")
        if not any(record.name in self.places for record in found):
            return LEFT_OUT
        fix = "put its folder in file_name" if file_name else "add file_name"
        if not all(record.name in self.places for record in found):
            fix += ", or give --split with the split that all the detections were made on"
        only_answer((record.name for record in found), what, fix)
        if file_name:
            self._refuse_two_copies(found[0], file_name, is_copy=not index.named(file_name))
        return self.places[found[0].name]

    def _refuse_two_copies(self, image: ImageRecord, file_name: str, is_copy: bool) -> None:
        other, other_is_copy = self.spellings.setdefault(image.name, (file_name, is_copy))
        if (is_copy or other_is_copy) and path_parts(other) != path_parts(file_name):
            raise UserError(
                f'"{other}" and "{file_name}" both fit image {image.name}; remove the detections of the one that is '
                "not in the data"
            )
