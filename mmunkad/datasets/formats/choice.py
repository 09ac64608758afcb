"""Choosing among several readings of one folder, such as labels that were converted to a second format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmunkad.datasets.formats.source import Entry, Source
from mmunkad.errors import UserError, only_answer
from mmunkad.runtime.images import image_size

_SAME_PLACE = 2.01  # pixels; converters round, and count from 0 or from 1


def choose(sources: Sequence[Source], folder: Path) -> Source:
    """The first reading that holds all that the others hold. If there is none, the user has to choose."""
    labelled = [source for source in sources if any(entry.boxes and entry.path.is_file() for entry in source.entries)]
    sources = labelled or [source for source in sources if any(entry.boxes for entry in source.entries)] or sources[:1]
    for source in sources:
        if all(other is source or _covers(source, other) for other in sources):
            return source
    readings = [f"{source.format} ({_first_file(source)})" for source in sources]
    fix = "they differ, so give the path of the file or folder that you mean, or move the other away"
    only_answer(readings, f"{folder}: its labels", fix)
    return sources[0]


def _first_file(source: Source) -> Path:
    return source.path if source.path.is_file() else next(entry.file for entry in source.entries if entry.boxes)


def _covers(source: Source, other: Source) -> bool:
    entries = {entry.path: entry for entry in source.entries}
    return all(entry.path in entries and _agree(entries[entry.path], entry) for entry in other.entries if entry.boxes)


def _agree(entry: Entry, other: Entry) -> bool:
    if len(entry.boxes) != len(other.boxes) or (other.splits and set(other.splits).isdisjoint(entry.splits)):
        return False
    try:
        size = image_size(entry.path) if entry.fractions or other.fractions else (1, 1)
    except UserError:
        return True  # the check reports the image, whichever reading is taken
    a, b = (np.array([box.corners for box in e.boxes]) * (size * 2 if e.fractions else 1) for e in (entry, other))
    names = np.array([box.name for box in entry.boxes])[:, None] == np.array([box.name for box in other.boxes])
    same = names & (np.abs(a[:, None] - b) <= _SAME_PLACE).all(2)
    return bool(same.any(0).all() and same.any(1).all())
