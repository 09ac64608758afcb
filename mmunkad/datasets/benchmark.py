"""The paper's benchmark: train on VOC07, and meet unknown objects in COCO. No image is opened here."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mmunkad.datasets.check import check
from mmunkad.datasets.classes import Names, join, respell, select_known
from mmunkad.datasets.formats.coco import is_coco, read_coco, without_masks
from mmunkad.datasets.formats.parsing import load_json, load_xml, read_lines
from mmunkad.datasets.formats.source import Entry, Source
from mmunkad.datasets.formats.voc import voc_entry
from mmunkad.errors import UserError, suggestion
from mmunkad.structures.records import ImageRecord, ImageSet
from mmunkad.structures.voc_classes import VOC_CLASSES, VOC_SPELLING

__all__ = ["TEST_SETS", "VOC_CLASSES", "Benchmark", "benchmark_set"]

TEST_SETS = ("closed", "wr1", "coco")


def benchmark_set(root: str | Path, name: str, known: Sequence[str] | None = None) -> ImageSet:
    """The test set `closed`, `wr1` or `coco`, from the annotations under `root` alone."""
    return Benchmark(root, known).test_set(name)


class Benchmark:
    """`VOCdevkit/VOC2007` and `coco` under one folder. Each annotation file is read once, when a set needs it."""

    def __init__(self, root: str | Path, known: Names = None, hide: Names = None) -> None:
        root = Path(os.path.abspath(os.path.expanduser(root)))
        self.voc, self.coco = root / "VOCdevkit" / "VOC2007", root / "coco"
        self.known = select_known(known, VOC_CLASSES, self.voc, hide)
        self.notes: tuple[str, ...] = ()

    def train_set(self) -> ImageSet:
        return join("VOC07 trainval", [self._read_voc("trainval")], self.known)

    def test_set(self, name: str) -> ImageSet:
        if name == "closed":
            return join(f"VOC07 test ({len(self._voc_test.images)} images)", [self._voc_test], self.known)
        if name == "coco":
            return join(f"COCO val2017 ({len(self._coco_val.images)} images)", [self._coco_val], self.known)
        if name != "wr1":
            raise UserError(f'the benchmark has no set "{name}"; {suggestion(name, TEST_SETS)}')
        split = "train2017" if (self.coco / "train2017").is_dir() else "val2017"
        wild = self._read_coco(split) if split == "train2017" else self._coco_val
        voc_labels = {label for label, category in enumerate(wild.classes) if category in VOC_CLASSES}
        wild = replace(wild, images=tuple(i for i in wild.images if voc_labels.isdisjoint(i.labels.tolist())))
        if not wild.images:
            raise UserError(f"{self.coco}: every {split} image holds a VOC class, so there is no WR1; add wild images")
        closed = replace(self._voc_test, images=self._voc_test.images[: len(wild.images)])
        title = f"WR1 (the first {len(closed.images)} of VOC07 test + {len(wild.images)} wild of COCO {split})"
        return join(title, [closed, wild], self.known)

    def all_images(self, test_set: str) -> Iterator[ImageRecord]:
        """The images of `test_set`, and of each other part of the benchmark that is on disk."""
        yield from self.test_set(test_set).images
        if self.voc.is_dir():
            yield from self.test_set("closed").images
        if (self.voc / "ImageSets" / "Main" / "trainval.txt").is_file():
            yield from self.train_set().images
        if (self.coco / "annotations" / "instances_val2017.json").is_file():
            yield from self.test_set("coco").images

    @cached_property
    def _voc_test(self) -> ImageSet:
        return self._read_voc("test")

    @cached_property
    def _coco_val(self) -> ImageSet:
        return self._read_coco("val2017")

    def _read_voc(self, split: str) -> ImageSet:
        source = Source(self.voc, "VOC XML", list(VOC_CLASSES))
        listing = _required(self.voc / "ImageSets" / "Main" / f"{split}.txt", f"VOC 2007 {split}")
        annotations, images = self.voc / "Annotations", self.voc / "JPEGImages"
        for stem in dict.fromkeys(line for _, line in read_lines(listing)):
            file = annotations / f"{stem}.xml"
            entry = voc_entry(source, file, load_xml(file))
            entry.name, entry.path = f"{stem}.jpg", images / f"{stem}.jpg"
            for box in entry.boxes:
                if box.name not in VOC_CLASSES:
                    raise UserError(f'{file}: {box.item}: "{box.name}" is not a VOC class; use --data')
            source.entries.append(entry)
        return self._checked(source)

    def _read_coco(self, split: str) -> ImageSet:
        file = _required(self.coco / "annotations" / f"instances_{split}.json", "COCO 2017's annotations")
        if not is_coco(data := load_json(file, without_masks)):
            raise UserError(f'{file}: has no "images" and "categories" lists; download it again')
        read_coco(source := Source(file, "COCO JSON"), file, data)
        if split == "train2017":
            source.entries = list(filter(_in_published_wr1, source.entries))
        for entry in source.entries:
            entry.path = self.coco / split / entry.name
        return respell(self._checked(source), VOC_CLASSES)

    def _checked(self, source: Source) -> ImageSet:
        image_set, _ = check(source, images="unopened")
        source.raise_errors()
        self.notes += source.notes()
        return image_set


def _in_published_wr1(entry: Entry) -> bool:
    """The rule that gives the COCO images of ORE's `wr1.txt`, which include some with no annotation."""
    wild = not any(VOC_SPELLING.get(box.name, box.name) in VOC_CLASSES for box in entry.boxes)
    return wild and isinstance(entry.image_id, int) and entry.image_id % 131072 <= 24883


def _required(path: Path, download: str) -> Path:
    if not path.is_file():
        raise UserError(f"{path}: no such file; unpack {download} so that it is there (see docs/data.md)")
    return path
