"""Writing YOLO's label files, with a `data.yaml` for Ultralytics and CVAT, and a `classes.txt` for Label Studio."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from mmunkad.datasets.formats.parsing import load_yaml, read_lines
from mmunkad.datasets.formats.shapes import OUTLINES
from mmunkad.datasets.formats.source import Box, Source
from mmunkad.datasets.formats.yolo import find_path, is_names_file, listed_images, yaml_root, yaml_splits
from mmunkad.datasets.formats.yolo_labels import label_folders
from mmunkad.datasets.writers.additions import NO_SPLIT, Additions, Placed, by_split, put


def image_folder(split: str) -> str:
    return "images/train" if split == NO_SPLIT else f"images/{split}"


def start(folder: Path, images: Sequence[Placed], classes: Sequence[str]) -> None:
    for _, name, split in images:
        put(folder / image_folder(split).replace("images", "labels") / f"{Path(name).stem}.txt", "")
    splits = {Path(place).name: place for place in map(image_folder, by_split(images))}
    _put_yaml(folder / "data.yaml", splits | {"names": dict(enumerate(classes))})
    put(folder / "classes.txt", "")


def _put_yaml(file: Path, config: dict[str, Any]) -> None:
    put(file, yaml.safe_dump(config, allow_unicode=True, sort_keys=False))


def add(additions: Additions) -> None:
    source, new = additions.source, additions.classes[len(additions.source.classes) :]
    names = source.category_ids | dict(enumerate(new, max(source.category_ids) + 1))
    _add_rows(additions, {name: key for key, name in reversed(names.items())})
    for file in source.files:
        if is_names_file(file):
            put(file, "".join(f"{name}\n" for name in names.values()))
        elif file.name == "obj.data" and file.is_file():
            lines = (re.sub(r"^(classes\s*=\s*)\d+", rf"\g<1>{len(names)}", line) for _, line in read_lines(file))
            put(file, "".join(f"{line}\n" for line in lines))
    if source.path.is_file():
        _update_yaml(source, names)


def _add_rows(additions: Additions, keys: dict[str, int]) -> None:
    """New rows have the form of the data set's own: a polygon, or a box followed by as many values, all 0."""
    source = additions.source
    labelled = [entry for entry in source.entries if entry.boxes]
    polygons = any(problem.kind == OUTLINES for problem in source.problems)
    length = len(read_lines(labelled[0].file)[0][1].split()) if labelled else 5

    def row(box: Box, width: int, height: int) -> str:
        x1, y1, x2, y2 = (value / side for value, side in zip(box.corners, (width, height) * 2, strict=True))
        centred = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, *[0] * (length - 5)]
        values = [x1, y1, x2, y1, x2, y2, x1, y2] if polygons else centred
        return " ".join([str(keys[box.name]), *(f"{value:.6f}" for value in values)])

    label_folder = {entry.path.parent: entry.file.parent for entry in labelled}
    for image, entry in {entry.path: entry for entry in source.entries if additions.of(entry)}.items():
        file, lines = entry.file, []
        if file == source.path or is_names_file(file):  # it has no label file yet
            file = (label_folder.get(image.parent) or label_folders(image.parent)[0]) / f"{image.stem}.txt"
        else:
            lines = [line for _, line in read_lines(file)]
        put(file, "\n".join([*lines, *(row(box, *additions.sizes[image]) for box in additions.of(entry)), ""]))


def _update_yaml(source: Source, names: dict[int, str]) -> None:
    """Give it the new classes, and paths that lead to this copy and not to the original."""
    file, home = source.path, source.path.parent
    texts, config = load_yaml(file), yaml.safe_load(file.read_bytes())
    places: dict[str, list[str]] = {}
    for key, _, text in yaml_splits(file, texts):
        place = find_path(source, text, home, yaml_root(texts))
        places.setdefault(key, []).append(Path(os.path.relpath(place, home)).as_posix() if place else text)
        if place and place.is_file() and any(os.path.isabs(line) for _, line in read_lines(place)):
            images = list(listed_images(source, place, home, yaml_root(texts)))
            put(place, "".join(f"./{Path(os.path.relpath(image, place.parent)).as_posix()}\n" for image in images))
    config |= {key: own if isinstance(config[key], list) else own[0] for key, own in places.items()}
    if config.get("path") not in (".", "./"):
        config.pop("path", None)
    config["names"] = list(names.values()) if isinstance(config.get("names"), list) else names
    _put_yaml(file, config | ({"nc": len(names)} if "nc" in config else {}))
