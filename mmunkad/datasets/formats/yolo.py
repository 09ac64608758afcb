"""YOLO text labels, with a `data.yaml` (Ultralytics, Roboflow, CVAT) or a list of names (Darknet, LabelImg, ...)."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from mmunkad.datasets.formats.source import (
    MAX_LABEL_BYTES,
    MAX_YAML_BYTES,
    UNLISTED,
    Box,
    Entry,
    Source,
    files_under,
    read_bytes,
    read_lines,
    split_name,
    to_number,
)
from mmunkad.errors import UserError
from mmunkad.runtime.images import IMAGE_SUFFIXES

_NAMES_FILES = ("classes.txt", "*.names", "_darknet.labels")
_NO_VALUE = ("", "~", "null", "Null", "NULL")


def yaml_files(folder: Path) -> list[Path]:
    """The YAML files in `folder` that describe a data set; `data.yaml` alone if it is there."""
    files = sorted(file for pattern in ("[!.]*.yaml", "[!.]*.yml") for file in folder.glob(pattern))
    return [file for file in files if file.name == "data.yaml"] or [file for file in files if "names" in _load(file)]


def names_files(folder: Path) -> list[Path]:
    files = [file for name in _NAMES_FILES for depth in ("", "*/", "*/*/") for file in folder.glob(depth + name)]
    return sorted(file for file in files if not file.name.startswith("."))


def read_yolo_yaml(file: Path) -> Source:
    """Read the splits that a `data.yaml` names: each is a folder, a list of images in a file, or several of these."""
    config = _load(file)
    source = _with_classes(file, _yaml_names(file, config))
    root = str(config["path"]).replace("\\", "/") if isinstance(config.get("path"), str) else ""
    bases = [file.parent / os.path.expanduser(root), file.parent, file.parent / Path(root).name]
    lists = []
    for key, value in config.items():
        values = [text for text in (value if isinstance(value, list) else [value]) if text not in _NO_VALUE]
        split = split_name(key) if key.isalpha() else None
        # CVAT names a list after each subset, whatever the user called it.
        if not split and value != f"{key}.txt":
            continue
        for text in values:
            if not isinstance(text, str):
                raise UserError(f'{file}: "{key}" must be a folder, a .txt list of images, or a list of those')
            place = _find(text, bases)
            if place is None and split in ("val", "test"):  # Roboflow names them even when they are empty
                source.warn("splits that are not on disk were left out", f'{file}: {key}: "{text}"')
            elif place is None:
                source.error(f'{file}: {key}: "{text}" is not on disk; give its path from the folder of this file')
            elif place.is_dir():
                for image in files_under(place, IMAGE_SUFFIXES):
                    name = image.relative_to(place).as_posix()
                    source.entries.append(Entry(name, image, file, splits=(split or key,)))
            else:
                lists.append(place)
                for image in _listed(source, place, bases):
                    source.entries.append(Entry(image.name, image, file, splits=(split or key,)))
    _read_labels(source, [], lists, pose="kpt_shape" in config)
    return source


def read_yolo_folder(folder: Path) -> Source:
    """Read every image under `folder`. Splits come from lists such as `train.txt`, else from folder names."""
    files = names_files(folder)
    if not files:
        raise UserError(f"{folder}: has no classes.txt; add one, with one class name on each line")
    names = {number - 1: name for number, name in read_lines(files[0])}
    for other in files[1:]:
        if read_lines(other) != read_lines(files[0]):
            raise UserError(f"{other}: names other classes than {files[0]}; make the two the same")
    source = _with_classes(folder, names)
    if gaps := [key + 1 for key in range(len(names)) if key not in names]:
        source.error(f"{files[0]}: line {gaps[0]} is blank, so the later classes' numbers are in doubt; remove it")
    images = files_under(folder, IMAGE_SUFFIXES)
    stems = {image.stem for image in images}
    lists = [file for file in sorted(folder.glob("[!.]*.txt")) if split_name(file.stem) and file.stem not in stems]
    members = {file: set(_listed(source, file, [folder])) for file in lists}
    for image in images:
        if lists:
            splits = tuple(str(split_name(file.stem)) for file in lists if image in members[file]) or (UNLISTED,)
        else:
            splits = tuple(filter(None, map(split_name, image.relative_to(folder).parts[:-1])))[-1:]
        source.entries.append(Entry(image.name, image, files[0], splits=splits))
    _read_labels(source, [files[0].parent, folder / "labels"], [*files, *lists], pose=False)
    return source


def _load(file: Path) -> dict[str, Any]:
    try:  # BaseLoader makes every value text, so that a class named `no` or `007` keeps its name
        config = yaml.load(read_bytes(file, MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{file}: is not valid UTF-8 YAML: {' '.join(str(error).split())}") from error
    return config if isinstance(config, dict) else {}


def _yaml_names(file: Path, config: dict[str, Any]) -> dict[int, str]:
    names = config.get("names")
    names = {str(key): name for key, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(
        key.isdecimal() and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise UserError(f'{file}: needs "names", as a list such as [cat, dog] or as lines such as "0: cat"')
    if (count := config.get("nc", str(len(names)))) != str(len(names)):
        count = count if isinstance(count, str) else "not a number"
        raise UserError(f'{file}: "nc" is {count}, but "names" has {len(names)} classes; correct one of them')
    return dict(sorted((int(key), name.strip()) for key, name in names.items()))


def _with_classes(path: Path, names: dict[int, str]) -> Source:
    source = Source(path, "YOLO", list(dict.fromkeys(names.values())), names)
    first = {name: key for key, name in reversed(names.items())}
    for key, name in names.items():
        if key != first[name]:
            source.warn("categories with the same name were joined", f'{path}: class {key}, "{name}"')
    return source


def _find(text: str, bases: list[Path]) -> Path | None:
    """Resolve a path that may have been written for another place, by dropping its first folders one by one.

    Roboflow writes `../train/images`, CVAT `data/obj_train_data/1.jpg`, and notebooks `/content/set/train`.
    """
    parts = text.replace("\\", "/").split("/")
    for start in range(len(parts)):
        for base in bases:
            if parts[start:] != [""] and os.path.exists(path := os.path.join(base, "/".join(parts[start:]))):
                return Path(os.path.normpath(path))
    return None


def _listed(source: Source, file: Path, bases: list[Path]) -> Iterator[Path]:
    bases = [file.parent, *bases]
    for number, line in read_lines(file):
        if image := _find(line, bases):
            yield image
        else:
            source.error(f'{file}: line {number}: image "{line}" is not on disk; add it or remove the line')


def _label_folder(image_folder: Path) -> Path:
    """The folder's twin with `labels` for its last `images`, as Ultralytics has it."""
    parts = image_folder.parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in ("images", "jpegimages"):
            return Path(*parts[:index], "Labels" if parts[index] == "Images" else "labels", *parts[index + 1 :])
    return image_folder


def _read_labels(source: Source, also_in: list[Path], not_labels: list[Path], pose: bool) -> None:
    """Fill each entry from the label file in its twin folder, beside it, or in one of the folders `also_in`."""
    listings: dict[Path, dict[str, Path]] = {}
    places: dict[Path, list[dict[str, Path]]] = {}
    for parent in {entry.path.parent for entry in source.entries}:
        folders = [_label_folder(parent), parent, *also_in]
        for folder in set(folders) - listings.keys():
            listings[folder] = {f.stem: f for f in folder.glob("[!.]*.[tT][xX][tT]") if f not in not_labels}
        places[parent] = [listings[folder] for folder in folders]
    for entry in source.entries:
        entry.image_id, entry.fractions = (stem := entry.path.stem), True
        file = next((listing[stem] for listing in places[entry.path.parent] if stem in listing), None)
        if file is None:
            source.warn("images with no label file were kept, with no boxes", str(entry.path))
            continue
        entry.file = file
        with source.noting_errors():
            for number, line in read_lines(file, MAX_LABEL_BYTES):
                try:
                    entry.boxes.append(_box(source, file, f"line {number}", line.split(), pose))
                except UserError as error:
                    source.error(f"{file}: line {number}: {error}")
    unused = {file for listing in listings.values() for file in listing.values()} - {e.file for e in source.entries}
    for file in sorted(unused):
        if file.name != "classes.txt" and not file.name.lower().startswith("readme"):
            source.warn("label files with no image were left out", str(file))


def _box(source: Source, file: Path, item: str, words: list[str], pose: bool) -> Box:
    polygon = not pose and len(words) >= 7 and len(words) % 2 == 1
    if len(words) < 5 or (len(words) > 6 and not pose and not polygon):
        raise UserError(f'has {len(words)} value(s); write "class x_centre y_centre width height", with spaces between')
    key, *values = [to_number(word, "a value") for word in (words if polygon else words[:5])]
    if key not in source.category_ids:
        raise UserError(f"class {words[0]} is not among the {len(source.category_ids)} names, which count from 0")
    if max(values) > 2:
        raise UserError(f"{max(values):g} is not a fraction; divide pixels by the image's width and height")
    if polygon:
        source.warn("polygons and rotated boxes were read as the boxes around them", f"{file}: {item}")
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        if len(words) > 5:
            source.warn("scores, track ids and keypoints after a box were not read", f"{file}: {item}")
        x, y, width, height = values
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Box(item, source.category_ids[int(key)], corners)
