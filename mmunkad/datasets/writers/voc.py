"""Writing PASCAL VOC XML, with the `labelmap.txt` from which CVAT takes the classes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lxml.etree import Element, SubElement

from mmunkad.datasets.formats.parsing import load_xml, read_lines
from mmunkad.datasets.writers.additions import Additions, Placed, by_split, put
from mmunkad.datasets.writers.elements import put_xml, with_children

LABEL_MAP = "labelmap.txt"


def image_folder(split: str) -> str:
    return "JPEGImages"


def _without_objects(name: str, width: int, height: int) -> Any:
    root = with_children(Element("annotation"), filename=name)
    with_children(SubElement(root, "size"), width=width, height=height, depth=3)
    return root


def _label_lines(classes: Sequence[str], first: int) -> list[str]:
    """Each class needs a colour of its own."""
    return [f"{name}:{key % 256},{key // 256 % 256},{1 + key // 65536}::" for key, name in enumerate(classes, first)]


def start(folder: Path, images: Sequence[Placed], classes: Sequence[str]) -> None:
    for record, name, _ in images:
        put_xml(folder / f"Annotations/{Path(name).stem}.xml", _without_objects(name, record.width, record.height))
    for split, own in by_split(images).items():
        put(folder / f"ImageSets/Main/{split}.txt", "".join(f"{Path(image.name).stem}\n" for image in own))
    put(folder / LABEL_MAP, "# label:color_rgb:parts:actions\nbackground:0,0,0::\n")


def add(additions: Additions) -> None:
    for file, (entry,) in additions.by_file():
        if not (boxes := additions.of(entry)):
            continue
        width, height = additions.sizes[entry.path]
        root = load_xml(file) if file.is_file() else _without_objects(entry.path.name, width, height)
        for box in boxes:
            item = with_children(SubElement(root, "object"), name=box.name, truncated=0, difficult=int(box.difficult))
            x1, y1, x2, y2 = (round(value) + 1 for value in box.corners)  # whole pixels, which count from 1
            x2, y2 = min(max(x2, x1 + 1), width), min(max(y2, y1 + 1), height)
            with_children(SubElement(item, "bndbox"), xmin=min(x1, x2 - 1), ymin=min(y1, y2 - 1), xmax=x2, ymax=y2)
        put_xml(file, root)
    if (label_map := additions.source.path / LABEL_MAP).is_file():
        lines = [line for _, line in read_lines(label_map)]
        missing = [name for name in additions.classes if not any(line.startswith(f"{name}:") for line in lines)]
        put(label_map, "\n".join([*lines, *_label_lines(missing, len(lines)), ""]))
