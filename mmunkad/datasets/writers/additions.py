"""What the writers are given."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mmunkad.datasets.formats.source import Box, Entry, Source
from mmunkad.structures.records import ImageRecord

NO_SPLIT = "default"  # CVAT's name for it


class Placed(NamedTuple):
    """An image of a data set that is laid out afresh."""

    record: ImageRecord
    name: str  # a file name whose stem no other image has
    split: str


@dataclass(frozen=True)
class Additions:
    """Boxes to add to the annotation files of `source`."""

    source: Source
    classes: Sequence[str]  # all that it is to have, its own first
    boxes: Mapping[Path, Sequence[Box]]  # by image, in the pixels that its annotations count in
    sizes: Mapping[Path, tuple[int, int]]

    def by_file(self) -> Iterator[tuple[Path, list[Entry]]]:
        """Each annotation file, with its images in the order in which it lists them."""
        entries: dict[Path, list[Entry]] = {}
        for entry in self.source.entries:
            entries.setdefault(entry.file, []).append(entry)
        return iter(entries.items())

    def of(self, entry: Entry) -> Sequence[Box]:
        return self.boxes.get(entry.path, ())


def by_split(images: Sequence[Placed]) -> dict[str, list[Placed]]:
    splits: dict[str, list[Placed]] = {}
    for image in images:
        splits.setdefault(image.split, []).append(image)
    return splits


def put(path: Path, text: str) -> None:
    """Write a file of the new data set. It is put on no manifest, since it is data to be read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="surrogateescape")
