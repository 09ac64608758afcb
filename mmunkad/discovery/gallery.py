"""The HTML gallery of what `discover` found."""

from pathlib import Path
from typing import Any

import numpy as np

from mmunkad.discovery.result import Discovery
from mmunkad.runtime.drawing import draw_crop
from mmunkad.runtime.files import write_text
from mmunkad.runtime.images import read_image
from mmunkad.runtime.pages import data_uri, render

CROPS, SECTIONS = 18, 60  # pictures of a group, and groups of each kind, at most
SIDE = 160


def _crop(found: Discovery, row: int) -> dict[str, Any]:
    record, box = found.images.images[found.boxes.images[row]], found.boxes.boxes[row]
    picture = draw_crop(read_image(record.path), [(box, "red")], SIDE)
    return {"uri": data_uri(picture), "name": record.name, "score": float(found.boxes.scores[row])}


def write_gallery(found: Discovery, path: Path) -> None:
    names, labels = found.categories()
    counts, num_known = np.bincount(labels, minlength=len(names)), found.images.num_known

    def sections(chosen: range) -> list[dict[str, Any]]:
        shown = []
        for label in sorted((label for label in chosen if counts[label]), key=lambda label: -counts[label])[:SECTIONS]:
            rows = np.flatnonzero(labels == label)
            spread = rows[np.linspace(0, len(rows) - 1, min(CROPS, len(rows))).round().astype(int)]
            shown.append({"name": names[label], "count": len(rows), "crops": [_crop(found, row) for row in spread]})
        return shown

    page = render(
        __package__,
        "gallery.html",
        data=found.images.name,
        groups=len(names) - num_known - 1,
        unknown_count=int(counts[num_known:].sum()),
        missed_count=int(counts[:num_known].sum()),
        unknown=sections(range(num_known, len(names) - 1)) + sections(range(len(names) - 1, len(names))),
        missed=sections(range(num_known)),
        most=SECTIONS,
    )
    write_text(path, page)
