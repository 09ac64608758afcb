"""Naming what a reader did not use, so that no file of an export is dropped in silence."""

from collections import Counter

from mmunkad.datasets.formats import coco
from mmunkad.datasets.formats.export import Export
from mmunkad.datasets.formats.source import UNLISTED, Source
from mmunkad.datasets.formats.split_names import split_name
from mmunkad.datasets.formats.yolo import is_names_file
from mmunkad.errors import counted
from mmunkad.runtime.images import is_image

LABEL_SUFFIXES = (".json", ".xml", ".yaml", ".yml", ".txt", ".csv", ".jsonl", ".ndjson", ".names")


def account_for_files(source: Source, export: Export) -> None:
    _refuse_misplaced_labels(source, export)
    _name_unused_files(source, export)
    _name_doubtful_splits(source, export)


def _refuse_misplaced_labels(source: Source, export: Export) -> None:
    """A YOLO image with no label file is empty. A folder of them is not, if files of their names lie elsewhere."""
    entries = [entry for entry in source.entries if entry.fractions and UNLISTED not in entry.splits]
    labelled = {entry.path.parent for entry in entries if entry.file != source.path and not is_names_file(entry.file)}
    bare = {entry.path.stem: entry.path for entry in entries if entry.path.parent not in labelled}
    used = source.all_files() if bare else set()
    unused = (file for file in export.files(".txt") if file.stem in bare and file not in used)
    if file := next(unused, None):
        source.error(
            f"{bare[file.stem].parent}: none of its images has labels, but {file} is named after one; put the labels "
            "beside the images, or in a `labels` folder parallel to `images`"
        )


def _name_unused_files(source: Source, export: Export) -> None:
    used, others = source.all_files(), Counter[str]()
    for file in export.listing.files:
        if file in used or file.name.lower().startswith(("readme", "license")):
            continue
        if is_image(file):
            source.warn("images that no label file or split names were left out", str(file))
        elif file.suffix.lower() in LABEL_SUFFIXES:
            source.warn(f"files that are no part of this {source.format} data set were not read", str(file))
        else:
            others[file.suffix] += 1
            if others[file.suffix] <= 20:
                source.warn("files of other kinds were not read", str(file))
    for suffix, count in others.items():
        if count > 20:
            source.warn("files of other kinds were not read", f"and {counted(count - 20, f'more {suffix} file')}")
    for reason, paths in export.listing.passed_over.items():
        for path in paths:
            source.warn(reason, str(path))


def _name_doubtful_splits(source: Source, export: Export) -> None:
    """Such as `val_new.json`, for images that ended up in no split."""
    files = {entry.file for entry in source.entries if not entry.splits}
    names = {part for file in files for part in file.parts[len(export.root.parts) : -1]}
    for name in sorted(names | {file.stem for file in files if source.format == coco.FORMAT}):
        if split := split_name(name):
            source.warn(
                "names that only mention a split were not taken for one", f'"{name}"; for that, call it {split}'
            )
