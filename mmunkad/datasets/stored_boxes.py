"""What a labelling pass leaves in its stage's folder. All boxes are in the pixels of the original image.

`proposals.npy`: float32 (images, P, 5), each row a box and its logit, best first; NaN fills a shorter list.
`pseudo_labels.json`: COCO format, with the pseudo-unknown boxes alone.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmunkad.cache.augmented import AugmentedImage, without_augmented
from mmunkad.cache.features import read_header
from mmunkad.datasets.formats.coco_writer import coco_text
from mmunkad.errors import UserError
from mmunkad.runtime.files import write_text
from mmunkad.structures.records import ImageSet

FORMAT = 1
PROPOSALS = "proposals.npy"
PSEUDO_LABELS = "pseudo_labels.json"
ROW_BYTES = 5 * 4


def write_pseudo_labels(folder: Path, images: ImageSet, found: Sequence[np.ndarray], info: dict[str, Any]) -> None:
    """`found` holds (n, 5) for each image: a box and its score."""
    records = []
    for record, rows in zip(images.images, found, strict=True):
        no = np.zeros(len(rows), bool)
        records.append(replace(record, boxes=rows[:, :4], labels=no.astype(np.int64), difficult=no, crowd=no))
    text = coco_text(
        ImageSet(images.name, ("unknown",), 0, tuple(records)),
        info={"mmunkad_format": FORMAT, **info},
        extras=[{"score": rows[:, 4]} for rows in found],
    )
    write_text(folder / PSEUDO_LABELS, text)


def read_pseudo_labels(path: Path, images: ImageSet) -> list[np.ndarray]:
    """Each image's boxes (n, 4)."""
    try:
        coco = json.loads(path.read_bytes())
        names = {image["id"]: image["file_name"] for image in coco["images"]}
        boxes: dict[str, list[list[float]]] = {record.name: [] for record in images.images}
        for annotation in coco["annotations"]:
            x, y, width, height = annotation["bbox"]
            boxes[names[annotation["image_id"]]].append([x, y, x + width, y + height])
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path}: not pseudo-labels of this data ({error!r}); delete it and run again") from error
    return [np.array(boxes[record.name], np.float32).reshape(-1, 4) for record in images.images]


class StoredBoxes:
    """Gives a data set the pseudo-labels and, for the box head, the proposals in `folder`."""

    def __init__(self, folder: Path, images: ImageSet, with_proposals: bool) -> None:
        own = read_pseudo_labels(folder / PSEUDO_LABELS, without_augmented(images))
        self.pseudo_labels = own + [
            record.carried(own) for record in images.images if isinstance(record, AugmentedImage)
        ]
        self.proposals = StoredProposals(folder / PROPOSALS, len(images.images)) if with_proposals else None


class StoredProposals:
    """Reads one image's rows at a time. The file is not mapped, since Windows could then not move its folder."""

    def __init__(self, path: Path, images: int) -> None:
        try:
            (count, self._length, _), _, self._start = read_header(path)
            self._path = path
            if count != images or path.stat().st_size != self._start + images * self._length * ROW_BYTES:
                raise ValueError("it has the wrong size")
        except ValueError as error:
            raise UserError(f"{path}: not proposals for this data ({error}); delete it and run again") from error

    def __getitem__(self, index: int) -> np.ndarray:
        """(n, 5)."""
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._start + index * self._length * ROW_BYTES)
            rows = np.frombuffer(file.read(self._length * ROW_BYTES), "<f4").reshape(-1, 5)
        return rows[~np.isnan(rows[:, 4])]
