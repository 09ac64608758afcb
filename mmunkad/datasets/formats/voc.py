"""PASCAL VOC XML, as VOCdevkit, CVAT, Label Studio, Roboflow and LabelImg lay it out."""

import math
import os
from functools import cache
from pathlib import Path
from typing import Any

from mmunkad.datasets.formats.export import Export
from mmunkad.datasets.formats.image_finder import LABEL_FOLDERS
from mmunkad.datasets.formats.parsing import read_lines, to_flag, to_number, to_size
from mmunkad.datasets.formats.shapes import OUTLINES, Corners, around_rotated
from mmunkad.datasets.formats.source import UNLISTED, Box, Entry, Source
from mmunkad.datasets.formats.split_names import splits_among
from mmunkad.errors import UserError
from mmunkad.runtime.images import IMAGE_SUFFIXES
from mmunkad.runtime.listing import list_files

FORMAT = "VOC XML"


def is_voc(root: Any) -> bool:
    return root.tag == "annotation"


def read_voc(source: Source, file: Path, root: Any, export: Export) -> None:
    """Add one file's image to `source`, in the split that its folder names."""
    entry, split = voc_entry(source, file, root), export.split_of(file)
    with source.noting_errors(file):
        if image := export.finder.of_label_file(file, entry.name, split):
            entry.name, entry.path = _name(image, file), image
        entry.splits = (split,) if split else ()
        source.entries.append(entry)


def voc_entry(source: Source, file: Path, root: Any) -> Entry:
    """One image's annotations. Its path is a stand-in, beside the file."""
    name = (root.findtext("filename") or "").strip().replace("\\", "/").rpartition("/")[2]
    name = name if name.lower().endswith(IMAGE_SUFFIXES) else f"{file.stem}.jpg"
    entry = Entry(name, file.parent / name, file, image_id=file.stem)
    if (size := root.find("size")) is not None:
        with source.noting_errors(f"{file}: <size>"):
            entry.size = to_size(*((size.findtext(key) or "").strip() for key in ("width", "height")))
    for index, item in enumerate(root.iterchildren("object"), 1):
        try:
            fields = {child.tag: child for child in reversed(item)}
            label = (fields["name"].text or "").strip() if "name" in fields else ""
            if not label or not ("bndbox" in fields or "robndbox" in fields):
                raise UserError("needs a <name> and a <bndbox>")
            corners, degrees = _corners(fields)
            if degrees:
                source.warn(OUTLINES, f"{file}: object {index}")
                corners = around_rotated(corners, degrees)
            difficult = "difficult" in fields and to_flag(fields["difficult"].text, "<difficult>")
            entry.boxes.append(Box(f"object {index}", label, corners, difficult))
        except UserError as error:
            source.error(f"{file}: object {index}: {error}")
    return entry


def _corners(fields: dict[str, Any]) -> tuple[Corners, float]:
    """The box and its rotation in degrees. Like MMDetection, take 1 from all four coordinates."""
    texts = {child.tag: child.text for child in fields["bndbox" if "bndbox" in fields else "robndbox"]}
    if "bndbox" not in fields:  # roLabelImg
        x, y, width, height, angle = (to_number(texts.get(key), f"<{key}>") for key in ("cx", "cy", "w", "h", "angle"))
        return (x - width / 2 - 1, y - height / 2 - 1, x + width / 2 - 1, y + height / 2 - 1), math.degrees(angle)
    corners = tuple([to_number(texts.get(key), f"<{key}>") - 1 for key in ("xmin", "ymin", "xmax", "ymax")])
    degrees = "attributes" in fields and fields["attributes"].findtext("attribute[name='rotation']/value")  # CVAT
    return corners, to_number(degrees or 0, "the rotation")


def _name(image: Path, file: Path) -> str:
    """The image's path below `JPEGImages`, or else its own name."""
    if "JPEGImages" not in image.parts:
        return image.name
    parts = image.relative_to(os.path.commonpath([image, file])).parts
    return "/".join(parts[parts.index("JPEGImages") + 1 :]) if "JPEGImages" in parts else image.name


def apply_split_lists(source: Source, export: Export) -> None:
    """Where `ImageSets/Main` lies beside the folder of the XML files, its lists give the splits."""
    top = export.root.parent if export.root.name.lower() in LABEL_FOLDERS else export.root

    @cache
    def listed_folder(folder: Path) -> tuple[Path, dict[str, set[str]]] | None:
        """The folder that the ids count from, and the lists, for XML files in `folder`."""
        if folder == top:
            return None
        return (folder, lists) if (lists := _split_lists(source, folder.parent)) else listed_folder(folder.parent)

    seen: dict[Path, set[str]] = {}
    for entry in source.entries:
        if found := listed_folder(entry.file.parent):
            folder, lists = found
            stem = "/".join((*entry.file.parts[len(folder.parts) : -1], entry.file.stem))
            entry.splits = tuple(split for split, ids in lists.items() if stem in ids) or (UNLISTED,)
            seen.setdefault(folder.parent, set()).add(stem)
    folders = {found[0].parent: found for entry in source.entries if (found := listed_folder(entry.file.parent))}
    for folder, lists in folders.values():
        for stem in sorted(set().union(*lists.values()) - seen[folder.parent]):
            splits = tuple(split for split, ids in lists.items() if stem in ids)
            with source.noting_errors(folder.parent / "ImageSets"):
                _add_unannotated(source, export, folder / f"{stem}.xml", stem, splits)


def _add_unannotated(source: Source, export: Export, file: Path, stem: str, splits: tuple[str, ...]) -> None:
    """A listed image with no XML file is empty: CVAT writes none for it."""
    if os.path.exists(file):  # it was not asked for, or has been reported
        return
    if (image := export.finder.of_label_file(file, "")) is None:
        raise UserError(f'"{stem}" has no image or XML file; remove the line')
    source.warn("listed images with no XML file were kept, with no boxes", str(image))
    source.entries.append(Entry(_name(image, file), image, file, None, file.stem, splits))


def _split_lists(source: Source, devkit: Path) -> dict[str, set[str]]:
    folders = [folder for folder in sorted(devkit.iterdir()) if folder.name.lower() == "imagesets"]
    files = [file for folder in folders for file in list_files(folder, 1).files if file.suffix.lower() == ".txt"]
    files = [file for file in files if file.parent.name.lower() in ("main", "imagesets")]
    source.files.update(files)
    stems = {file.stem for file in files}
    files = [file for file in files if not file.stem.endswith(tuple(f"_{stem}" for stem in stems))]  # `cat_train.txt`
    splits, lists = splits_among(file.stem for file in files), dict[str, set[str]]()
    for file in files:
        lines = [line.replace("\\", "/") for _, line in read_lines(file)]
        ids = {line.rpartition(".")[0] if line.lower().endswith((*IMAGE_SUFFIXES, ".xml")) else line for line in lines}
        lists.setdefault(splits.get(file.stem, file.stem), set()).update(ids)
    return lists
