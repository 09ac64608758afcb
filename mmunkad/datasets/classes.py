"""Which classes are known. Classes are always matched by name, never by position."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmunkad.errors import UserError, suggestion
from mmunkad.structures.names import plain_name
from mmunkad.structures.records import ImageSet
from mmunkad.structures.voc_classes import VOC_CLASSES, VOC_SPELLING

Names = str | Sequence[str] | None  # as the command line has them, or as a list


def parse_known(text: str, option: str = "--known") -> tuple[str, ...]:
    """`voc`, or names with commas between. A name that holds a comma goes in double quotes."""
    if text.strip().lower() == "voc":
        return VOC_CLASSES
    names = tuple(name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row)
    if not any(names):
        raise UserError(f'{option} names no class; give "voc" or a list such as cat,dog')
    return tuple(filter(None, names))


def class_names(names: Names, option: str = "--known") -> tuple[str, ...]:
    listed = parse_known(names, option) if isinstance(names, str) else names or ()
    return tuple(plain_name(str(name)) for name in listed)


def select_known(known: Names, classes: Sequence[str], where: object, hide: Names = None) -> tuple[str, ...]:
    """Of the `classes` of the data at `where`: those in `known`, or all but those in `hide`, or else all."""
    if known is None and hide is None:
        return tuple(classes)
    if known is not None and hide is not None:
        raise UserError("--known and --hide each choose the known classes; give one of them")
    kind, names = ("known", class_names(known)) if hide is None else ("hidden", class_names(hide, "--hide"))
    for index, name in enumerate(names):
        if name not in classes:
            raise UserError(f'{where}: class "{name}" is not in this data; {suggestion(name, classes)}')
        if name in names[:index]:
            raise UserError(f'the {kind} classes hold "{name}" twice; name it once')
    if not (chosen := names if hide is None else tuple(name for name in classes if name not in names)):
        raise UserError("the list of known classes is empty; leave at least one")
    return chosen


def refuse_look_alikes(names: Sequence[str], classes: Sequence[str], owner: object) -> None:
    """Stop at a new name that differs only in case or spacing from one of `owner`'s `classes`, or from another."""

    def bare(name: str) -> str:
        return re.sub(r"[\s_-]", "", name.casefold())

    spellings = {bare(name): name for name in classes}
    for name in (name for name in names if name not in classes):
        if (other := spellings.setdefault(bare(name), name)) != name:
            raise UserError(
                f'{owner}: "{name}" differs from the class "{other}" only in case or spacing; spell it "{other}" if it '
                "is that class, or else give it a name of its own"
            )


def respell(image_set: ImageSet, wanted: Sequence[str]) -> ImageSet:
    """Give COCO's six differently spelt classes VOC's names, where only those are among the `wanted`."""
    absent = set(wanted) - set(image_set.classes)
    names = {old: new for old, new in VOC_SPELLING.items() if new in absent and old not in wanted}
    return replace(image_set, classes=tuple(names.get(name, name) for name in image_set.classes))


def join(name: str, parts: Sequence[ImageSet], known: Sequence[str]) -> ImageSet:
    """The images of all `parts`, with `known` as the first classes and every other class as an unknown category."""
    classes = tuple(dict.fromkeys([*known, *(label for part in parts for label in part.classes)]))
    index = {label: position for position, label in enumerate(classes)}
    images = []
    numberings = []
    for part in parts:
        labels = np.array([index[label] for label in part.classes], np.int64)
        closed = set(part.classes) <= set(known)
        images += [replace(image, labels=labels[image.labels], closed=closed) for image in part.images]
        numberings.append({key: int(labels[label]) for key, label in part.category_ids.items()})
    # A category id means something only if every source numbers that class so.
    ids = {key: label for key, label in numberings[0].items() if all(other.get(key) == label for other in numberings)}
    return ImageSet(name, classes, len(known), tuple(images), ids)


def hide_unknown(image_set: ImageSet) -> ImageSet:
    """The set as it would be read had the unknown categories never been annotated."""
    images = []
    for image in image_set.images:
        if not (keep := image.labels < image_set.num_known).all():
            fields = {key: getattr(image, key)[keep] for key in ("boxes", "labels", "difficult", "crowd")}
            image = replace(image, **fields)
        images.append(image if image.closed else replace(image, closed=True))
    return ImageSet(image_set.name, image_set.known, image_set.num_known, tuple(images))
