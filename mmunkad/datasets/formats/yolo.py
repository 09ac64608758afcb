"""YOLO data sets, with a `data.yaml` (Ultralytics, Roboflow, CVAT) or a list of names (Darknet, LabelImg, ...)."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmunkad.datasets.formats.export import Export
from mmunkad.datasets.formats.parsing import read_lines
from mmunkad.datasets.formats.source import UNLISTED, Entry, Source
from mmunkad.datasets.formats.split_names import split_name, splits_among
from mmunkad.datasets.formats.yolo_labels import BOXES, POLYGONS, read_labels
from mmunkad.errors import UserError, only_answer
from mmunkad.runtime.images import is_image

FORMAT = "YOLO"

_NO_VALUE = ("", "~", "null", "Null", "NULL")
_TASKS = {"detect": BOXES, "pose": BOXES, "segment": POLYGONS, "obb": POLYGONS}
_MOST_CLASSES = 100_000


def is_data_yaml(config: dict[str, Any]) -> bool:
    has_split = splits_among(config) or any(value == f"{key}.txt" for key, value in config.items())
    return bool(has_split) and ("names" in config or "nc" in config)


def is_names_file(file: Path) -> bool:
    return file.name.lower() in ("classes.txt", "_darknet.labels") or file.suffix.lower() == ".names"


def read_yolo_yaml(file: Path, config: dict[str, Any], export: Export) -> Source:
    """Read the splits that a `data.yaml` names: each is a folder, a list of images in a file, or several of these."""
    source = Source(file, FORMAT, files={file})
    root = yaml_root(config)
    texts: dict[Path, str] = {}
    for key, split, text in yaml_splits(file, config):
        where = f'{file}: {key}: "{text}"'
        place = find_path(source, text, file.parent, root)
        if place is None and (split == "test" or (split == "val" and _is_roboflow_with_no_val(file, config))):
            source.warn("splits that are not on disk were left out", where)
            continue
        if place is None:
            source.error(f"{where} is not on disk; give its path from the folder of this file")
            continue
        if Path(texts.setdefault(place, text)) != Path(text) and not os.path.exists(file.parent / root / text):
            source.error(
                f'{where} and "{texts[place]}" both lead to {place}; give their paths from this file\'s folder'
            )
        if place.is_dir():
            for image in filter(is_image, export.files_in(place, deep=True)):
                source.entries.append(Entry("/".join(image.parts[len(place.parts) :]), image, file, splits=(split,)))
        else:
            source.entries += [
                Entry(i.name, i, file, splits=(split,)) for i in listed_images(source, place, file.parent, root)
            ]
    folders = {file.parent, *(place.parent / "labels" for place in texts), *texts}
    names_files = [other for folder in sorted(folders) for other in export.files_in(folder) if is_names_file(other)]
    _set_classes(source, _yaml_names(source, file, config, names_files))
    if not (source.entries or source.problems):
        raise UserError(f'{file}: leads to no image; give the folder of the training images, as in "train: images"')
    source.files.update(names_files)
    long_rows = BOXES if "kpt_shape" in config else _TASKS.get(str(config.get("task")))
    read_labels(source, export, [], set(source.files), long_rows)
    return source


def read_yolo_folder(export: Export) -> Source:
    """Read every image of the export. Splits come from lists such as `train.txt`, else from folder names."""
    names_files = list(filter(is_names_file, export.listing.files))
    if not names_files:
        raise UserError(f"{export.root}: has no classes.txt; add one, with one class name on each line")
    source = Source(export.path, FORMAT, files={*names_files, export.root / "obj.data"})
    _set_classes(source, _listed_names(names_files))
    images = list(filter(is_image, export.listing.files))
    stems = {image.stem for image in images}
    beside = [file for file in export.files(".txt") if file.parent == export.root and file.stem not in stems]
    splits = splits_among(file.stem for file in beside)
    lists = {file: set(listed_images(source, file, export.root)) for file in beside if file.stem in splits}
    for image in images:
        if lists:
            own = tuple(splits[file.stem] for file, listed in lists.items() if image in listed) or (UNLISTED,)
        else:
            own = tuple(filter(None, [export.split_of(image)]))
        source.entries.append(Entry(image.name, image, names_files[0], splits=own))
    has_one_place = len({file.parent for file in names_files}) == 1
    also_in = [*[names_files[0].parent] * has_one_place, export.root / "labels"]
    read_labels(source, export, also_in, set(source.files), None)
    return source


def yaml_root(config: dict[str, Any]) -> str:
    """The folder that the splits' paths count from."""
    return config["path"] if isinstance(config.get("path"), str) and config["path"] not in _NO_VALUE else ""


def yaml_splits(file: Path, config: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Each key that names a split, that split, and each path that the key has."""
    splits = splits_among(config)
    for key, value in config.items():
        if key in splits or value == f"{key}.txt":  # CVAT names a list after each subset, whatever it is called
            for text in value if isinstance(value, list) else [value]:
                if not isinstance(text, str):
                    raise UserError(f'{file}: "{key}" must be a folder, a .txt list of images, or a list of those')
                if text not in _NO_VALUE:
                    yield key, splits.get(key, key), text.strip().replace("\\", "/")


def _is_roboflow_with_no_val(file: Path, config: dict[str, Any]) -> bool:
    """Roboflow names all three splits, even those that are empty."""
    usual = (config.get("train"), config.get("val")) == ("../train/images", "../valid/images")
    return usual and "val" not in splits_among(os.listdir(file.parent)).values()


def _listed_names(files: list[Path]) -> dict[int, str]:
    lines = {tuple(read_lines(file)): file for file in reversed(files)}
    only_answer(sorted(lines.values()), "the list of classes", "make the two the same")
    names = {number - 1: name for number, name in next(iter(lines))}
    if not names:
        raise UserError(f"{files[0]}: is empty; write one class name on each line")
    if gaps := [key + 1 for key in range(len(names)) if key not in names]:
        raise UserError(f"{files[0]}: line {gaps[0]} is blank, so the later classes' numbers are in doubt; remove it")
    return names


def _yaml_names(source: Source, file: Path, config: dict[str, Any], names_files: list[Path]) -> dict[int, str]:
    names, count = config.get("names"), config.get("nc")
    if "names" not in config and names_files:
        names = list(_listed_names(names_files).values())
    elif "names" not in config and isinstance(count, str) and count.isdecimal() and float(count) <= _MOST_CLASSES:
        source.warn("classes with no names were named by their numbers", f'{file}: has "nc" and no "names"')
        names = [f"class_{key}" for key in range(int(count))]
    names = {str(key): name for key, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(
        key.isdecimal() and len(key) < 9 and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise UserError(f'{file}: needs "names", as a list such as [cat, dog] or as lines such as "0: cat"')
    if count not in (None, str(len(names))):
        count = count if isinstance(count, str) else "not a number"
        raise UserError(f'{file}: "nc" is {count}, but "names" has {len(names)} classes; correct one of them')
    by_key = dict(sorted((int(key), name.strip()) for key, name in names.items()))
    for other in names_files:  # the labelling tool wrote the numbers by its own list
        for number, name in read_lines(other):
            if name in by_key.values() and number - 1 in by_key:
                readings = {by_key[number - 1]: file, name: other}
                answers = [f'"{reading}" ({where})' for reading, where in readings.items()]
                only_answer(answers, f"{file}: class {number - 1}", "put the names in the same order in both")
    return by_key


def _set_classes(source: Source, names: dict[int, str]) -> None:
    source.classes, source.category_ids = list(dict.fromkeys(names.values())), names
    first = {name: key for key, name in reversed(names.items())}
    for key, name in names.items():
        if key != first[name]:
            source.warn("categories with the same name were joined", f'{source.path}: class {key}, "{name}"')


def find_path(source: Source, text: str, home: Path, root: str = "") -> Path | None:
    """Where a path leads that may have been written for another place. What lies in the export's folder comes first.

    Roboflow writes `../train/images`, CVAT `data/obj_train_data/1.jpg`, and a copied export the original's path. So the
    first folders are dropped one by one, but never a split's name from near the end: what remained would be another's.
    """
    written = os.path.join(os.path.expanduser(root.replace("\\", "/")), text)
    literal = Path(os.path.normpath(os.path.join(home, written)))
    if literal.is_relative_to(home) and os.path.exists(literal):
        return literal
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    for start in range(len(parts)):
        if os.path.exists(inside := home.joinpath(*parts[start:])):
            if os.path.exists(literal) and not os.path.samefile(literal, inside):
                source.warn("the export's own files were read, and not those that it names", f"{inside}, not {literal}")
            return inside
        if len(parts) - start <= 3 and splits_among([parts[start]]) and not any(map(split_name, parts[start + 1 :])):
            break
    for outside in (literal, Path(os.path.normpath(os.path.join(home, text)))):
        if os.path.exists(outside):
            if not outside.is_relative_to(home):
                source.warn("files outside the export's folder were read", str(outside))
            return outside
    return None


def listed_images(source: Source, file: Path, home: Path, root: str = "") -> Iterator[Path]:
    source.files.add(file)
    for number, line in read_lines(file):
        text = line.replace("\\", "/")
        beside = Path(os.path.normpath(os.path.join(file.parent, text)))
        is_beside = not os.path.isabs(text) and not text.startswith("..") and os.path.isfile(beside)
        image = beside if is_beside else find_path(source, text, home, root) or beside
        if os.path.isfile(image):
            yield image
        else:
            source.error(f'{file}: line {number}: image "{line}" is not on disk; add it or remove the line')
