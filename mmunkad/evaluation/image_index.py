"""Finding the image that a results entry means."""

from collections import defaultdict
from collections.abc import Iterable

from mmunkad.structures.records import ImageRecord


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
