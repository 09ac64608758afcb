"""Writing "CVAT for images 1.1"."""

from collections.abc import Sequence
from pathlib import Path

from lxml.etree import Element, SubElement

from mmunkad.datasets.formats.parsing import load_xml
from mmunkad.datasets.writers.additions import Additions, Placed, by_split
from mmunkad.datasets.writers.elements import put_xml, with_children
from mmunkad.structures.names import plain_name


def image_folder(split: str) -> str:
    return f"images/{split}"


def start(folder: Path, images: Sequence[Placed], classes: Sequence[str]) -> None:
    root = with_children(Element("annotations"), version="1.1")
    project = SubElement(SubElement(root, "meta"), "project")
    with_children(project, name="data set", labels="", subsets="\n".join(by_split(images)))
    tasks = SubElement(project, "tasks")
    for key, split in enumerate(by_split(images)):  # Datumaro takes the splits from these
        with_children(SubElement(tasks, "task"), id=str(key), name=split, subset=split)
    for key, (record, name, split) in enumerate(images):
        SubElement(
            root, "image", id=str(key), name=name, subset=split, width=str(record.width), height=str(record.height)
        )
    put_xml(folder / "annotations.xml", root)


def add(additions: Additions) -> None:
    for file, entries in additions.by_file():
        root = load_xml(file)
        for labels in root.iterfind("meta/*/labels"):
            listed = {plain_name(label.findtext("name") or "") for label in labels}
            for name in (name for name in additions.classes if name not in listed):
                with_children(SubElement(labels, "label"), name=name, type="any", attributes="")
        for entry, image in zip(entries, root.iterfind("image"), strict=True):
            for box in additions.of(entry):
                sides = {key: f"{at:.2f}" for key, at in zip(("xtl", "ytl", "xbr", "ybr"), box.corners, strict=True)}
                shape = SubElement(image, "box", label=box.name, occluded="0", **sides, z_order="0")
                if box.difficult:
                    SubElement(shape, "attribute", name="difficult").text = "true"
        put_xml(file, root)
