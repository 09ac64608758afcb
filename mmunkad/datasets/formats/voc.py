"""PASCAL VOC XML, as VOCdevkit, CVAT, Label Studio, Roboflow and LabelImg lay it out."""

import os
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from mmunkad.datasets.formats.source import (
    MAX_LABEL_BYTES,
    UNLISTED,
    Box,
    Entry,
    Source,
    files_under,
    read_bytes,
    read_lines,
    split_name,
    to_flag,
    to_number,
    to_size,
)
from mmunkad.errors import UserError
from mmunkad.runtime.images import IMAGE_SUFFIXES

_IMAGE_FOLDERS = ("JPEGImages", "images")
_LABEL_FOLDERS = ("annotations", "labels", "xml", "xmls")


def read_voc(path: Path) -> Source:
    """Read every XML file under a folder, or one file. Splits come from `ImageSets/Main`, else from folder names."""
    source = Source(path, "VOC XML")
    root = path if path.is_dir() else path.parent
    files = files_under(root, (".xml",)) if path.is_dir() else [path]
    image_root = root.parent if root.name.lower() in _LABEL_FOLDERS else root
    folders = [root, *(image_root / name for name in _IMAGE_FOLDERS if image_root != root)]
    images = [image for folder in folders for image in files_under(folder, IMAGE_SUFFIXES)]
    by_key = {_key(image, image_root): image for image in reversed(images)}
    by_name: dict[str, list[Path]] = {}
    for image in images:
        for name in (image.name, image.stem):
            by_name.setdefault(name, []).append(image)
    lists = {folder: _split_lists(folder) for folder in {_devkit(file) for file in files} if folder}
    for file in files:
        with source.noting_errors():
            entry = read_xml(source, file, image_root / "JPEGImages")
            if entry is None:
                continue
            # An image is renamed with its XML file more often than `<filename>` is kept up to date.
            named = by_name.get(file.stem) or by_name.get(entry.name) or []
            image = by_key.get(_key(file, image_root)) or (named[0] if len(named) == 1 else entry.path)
            twin = image.with_name(entry.name)
            entry.path = twin if twin in named and twin.stem == image.stem else image
            entry.name = _name(entry.path, image_root)
            if (devkit := _devkit(file)) and lists[devkit]:
                stem = file.relative_to(devkit / "Annotations").with_suffix("").as_posix()
                entry.splits = tuple(split for split, ids in lists[devkit].items() if stem in ids) or (UNLISTED,)
            else:
                entry.splits = tuple(filter(None, map(split_name, file.relative_to(root).parts[:-1])))[-1:]
            source.entries.append(entry)
    if path.is_dir():
        _note_unannotated(source, {_key(file, image_root) for file in files}, by_key, lists, image_root)
    source.classes = sorted({box.name for entry in source.entries for box in entry.boxes})
    return source


def read_xml(source: Source, file: Path, image_folder: Path) -> Entry | None:
    """One image's annotations, or None for some other XML. Like MMDetection, take 1 from all four coordinates."""
    root = _parse(file)
    if root.tag != "annotation":
        source.warn("XML files that are not VOC were not read", f"{file}: its root is <{root.tag}>")
        return None
    name = (root.findtext("filename") or "").strip().replace("\\", "/").rpartition("/")[2]
    name = name if name.lower().endswith(IMAGE_SUFFIXES) else f"{file.stem}.jpg"
    entry = Entry(name, image_folder / name, file, image_id=file.stem)
    if (size := root.find("size")) is not None:
        with source.noting_errors(f"{file}: <size>"):
            entry.size = to_size(*((size.findtext(key) or "").strip() for key in ("width", "height")))
    for index, item in enumerate(root.findall("object"), 1):
        try:
            label, box = (item.findtext("name") or "").strip(), item.find("bndbox")
            if not label or box is None:
                raise UserError("needs a <name> and a <bndbox>")
            corners = tuple([to_number(box.findtext(key), f"<{key}>") - 1 for key in ("xmin", "ymin", "xmax", "ymax")])
            difficult = to_flag(item.findtext("difficult"), "<difficult>")
            entry.boxes.append(Box(f"object {index}", label, corners, difficult))
        except UserError as error:
            source.error(f"{file}: object {index}: {error}")
    return entry


def _parse(file: Path) -> Element:
    def refuse(*_: object) -> None:
        raise UserError(f"{file}: declares an XML entity, which annotations never need; remove its <!DOCTYPE>")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(read_bytes(file, MAX_LABEL_BYTES), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise UserError(f"{file}: is not valid UTF-8 XML ({error}); export it again") from error
    return builder.close()


def _key(file: Path, root: Path) -> tuple[str, ...]:
    """What an image and its XML file have in common, whether they share a folder or lie in parallel ones."""
    folders = file.parts[len(root.parts) : -1]
    return *(name for name in folders if name.lower() not in ("jpegimages", "images", *_LABEL_FOLDERS)), file.stem


def _name(image: Path, root: Path) -> str:
    """The image's path below its image folder."""
    parts = image.parts[len(root.parts) :]
    return "/".join(parts[parts.index("JPEGImages") + 1 :]) if "JPEGImages" in parts else image.name


def _devkit(file: Path) -> Path | None:
    """The folder that holds this file's `Annotations`."""
    before, found, _ = str(file).rpartition(f"{os.sep}Annotations{os.sep}")
    return Path(before) if found else None


def _split_lists(devkit: Path) -> dict[str, set[str]]:
    files = files_under(devkit / "ImageSets" / "Main", (".txt",))
    stems = {file.stem for file in files}
    lists: dict[str, set[str]] = {}
    for file in files:
        if not any(file.stem.endswith(f"_{stem}") for stem in stems):  # `cat_train.txt` is for classification
            lines = [line.replace("\\", "/") for _, line in read_lines(file)]
            ids = {line.rpartition(".")[0] if line.lower().endswith(IMAGE_SUFFIXES) else line for line in lines}
            lists.setdefault(split_name(file.stem) or file.stem, set()).update(ids)
    return lists


def _note_unannotated(
    source: Source,
    annotated: set[tuple[str, ...]],
    images: dict[tuple[str, ...], Path],
    lists: dict[Path, dict[str, set[str]]],
    root: Path,
) -> None:
    """An image with no XML file is empty if a list names it, as CVAT's do; otherwise it may be not yet labelled."""
    for devkit, splits in lists.items():
        for stem in sorted(set().union(*splits.values())):
            if (key := _key(file := devkit / "Annotations" / f"{stem}.xml", root)) in annotated:
                continue
            if key not in images:
                source.error(f'{devkit / "ImageSets" / "Main"}: "{stem}" has no image or XML file; remove the line')
                continue
            source.warn("listed images with no XML file were kept, with no boxes", str(images[key]))
            member = tuple(split for split, ids in splits.items() if stem in ids)
            source.entries.append(Entry(_name(images[key], root), images[key], file, None, file.stem, member))
    used = {entry.path for entry in source.entries}
    for key, image in sorted(images.items()):
        if key not in annotated and image not in used and not any(part.startswith("Segmentation") for part in key):
            source.warn("images with no XML file were left out", str(image))
