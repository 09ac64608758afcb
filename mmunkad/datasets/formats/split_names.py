"""Which names of files and folders stand for a split."""

import re
from collections.abc import Iterable

SPLITS = ("train", "val", "trainval", "test")

_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_FILLERS = {  # words that tools and people put around a split's name
    *("annotation", "annotations", "ann", "anno", "annot", "instance", "instances", "label", "labels", "gt"),
    *("image", "images", "img", "imgs", "data", "dataset", "set", "split", "list", "obj"),
    *("coco", "voc", "yolo", "json", "xml", "v"),
}


def _parse(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The last split that a name mentions, and its other words."""
    words = [_SPELLINGS.get(word, word) for word in re.findall(r"[^\W\d_]+", name.lower())]
    split = next((word for word in reversed(words) if word in SPLITS), None)
    return split, tuple(word for word in words if word != split and word not in _FILLERS)


def split_name(name: str) -> str | None:
    """The split that a name mentions, such as `val` for `Validation`, where the name is known to be a split's."""
    return _parse(name)[0]


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """Those of the names that stand for a split.

    `instances_val2017` does by itself. One with other words, such as `pets_val`, does only beside a `pets_train`, so
    that a folder of test tubes is no test split.
    """
    parsed = {name: _parse(name) for name in names}
    splits_with: dict[tuple[str, ...], set[str]] = {}
    for split, words in parsed.values():
        if split:
            splits_with.setdefault(words, set()).add(split)
    return {
        name: split for name, (split, words) in parsed.items() if split and (not words or len(splits_with[words]) > 1)
    }
