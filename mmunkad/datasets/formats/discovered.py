"""`discovered.json`: a COCO file that lies away from its images, and holds a model's proposals beside the labels."""

import os
import re
from pathlib import Path
from typing import Any

from mmunkad.datasets.formats.source import Entry, Source

_UNNAMED = re.compile(r"(new )*unknown (group \d+|\(no group\))")


def is_ours(data: dict[str, Any]) -> bool:
    return isinstance(data.get("info"), dict) and "mmunkad_format" in data["info"]


def without_unnamed_groups(source: Source, file: Path, data: dict[str, Any]) -> dict[str, Any]:
    """A group that nobody has named is no class. The other proposals count, and the user is told so."""

    def is_unnamed(category: Any) -> bool:
        return isinstance(category, dict) and bool(_UNNAMED.fullmatch(str(category.get("name"))))

    if not isinstance(data.get("annotations"), list):
        return data
    unnamed, kept = {str(item.get("id")) for item in data["categories"] if is_unnamed(item)}, []
    for item in data["annotations"]:
        if isinstance(item, dict) and str(item.get("category_id")) in unnamed:
            source.warn(
                "proposed boxes in groups that have no name yet were left out", f"{file}: annotation {item.get('id')}"
            )
            continue
        if isinstance(item, dict) and item.get("proposed"):
            source.warn("boxes that a model proposed were read as labels", f"{file}: annotation {item.get('id')}")
        kept.append(item)
    return data | {"annotations": kept, "categories": [item for item in data["categories"] if not is_unnamed(item)]}


def take_place_and_splits(entry: Entry, item: dict[str, Any]) -> bool:
    """From the fields that `discover` gives an image. Returns whether the image is still in that place."""
    if isinstance(item.get("splits"), list):
        entry.splits = tuple(map(str, item["splits"]))
    if found := isinstance(item.get("path"), str) and os.path.isfile(item["path"]):
        entry.path = Path(item["path"])
    return found
