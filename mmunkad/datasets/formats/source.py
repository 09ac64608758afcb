"""What a reader finds in annotation files, before `check.py` turns it into records, and what the readers share."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from mmunkad.errors import UserError

MAX_JSON_BYTES = 2 * 2**30
MAX_TEXT_BYTES = 256 * 2**20  # image lists
MAX_LABEL_BYTES = 32 * 2**20  # one image's XML or YOLO labels
MAX_YAML_BYTES = 2**20

UNLISTED = "unlisted"  # the split of an image that is in none of its data set's lists

_SPLITS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


class Box(NamedTuple):
    item: str  # where its file has it, such as "line 3"
    name: str
    corners: tuple[float, ...]  # x1, y1, x2, y2
    difficult: bool = False
    crowd: bool = False


@dataclass(slots=True)
class Entry:
    """One image as its annotations describe it."""

    name: str
    path: Path
    file: Path  # the file that holds its boxes
    size: tuple[int, int] | None = None
    image_id: int | str | None = None
    splits: tuple[str, ...] = ()
    boxes: list[Box] = field(default_factory=list)
    fractions: bool = False  # its boxes are in fractions of the image's size, not pixels
    upright: bool = False  # its boxes follow EXIF rotation even where `size` does not


class Problem(NamedTuple):
    """An error, which stops training, or a warning, whose `kind` says what was done about it."""

    kind: str | None  # None for an error
    text: str  # names the file and the item


@dataclass
class Source:
    """One data set. Readers note what is wrong and read on, so that a user sees every problem at once."""

    path: Path
    format: str
    classes: list[str] = field(default_factory=list)
    category_ids: dict[int, str] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def error(self, text: str) -> None:
        self.problems.append(Problem(None, text))

    def warn(self, kind: str, text: str) -> None:
        self.problems.append(Problem(kind, text))

    @contextmanager
    def noting_errors(self, where: object = None) -> Iterator[None]:
        """Turn a `UserError` in the block into a noted error, with `where` in front of it."""
        try:
            yield
        except UserError as error:
            self.error(f"{where}: {error}" if where else str(error))

    def raise_errors(self) -> None:
        errors = [problem.text for problem in self.problems if problem.kind is None]
        if len(errors) > 5:
            errors[5:] = [f"and {len(errors) - 5} more errors; `mmunkad check {self.path}` lists them all"]
        if errors:
            raise UserError("\n".join(errors))

    def notes(self) -> tuple[str, ...]:
        """One line for each kind of warning."""
        counts = Counter(problem.kind for problem in self.problems if problem.kind)
        first = {problem.kind: problem.text for problem in reversed(self.problems)}
        return tuple(f"{kind} ({count}); first: {first[kind]}" for kind, count in counts.items())


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise UserError(f"{path}: is larger than {limit // 2**20} MiB, the limit for such a file; split it")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from error


def read_lines(path: Path, limit: int = MAX_TEXT_BYTES) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: is not UTF-8 text; save it as UTF-8") from error
    return [(index, line.strip()) for index, line in enumerate(text.splitlines(), 1) if line.strip()]


def files_under(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files below `folder` with such a suffix, in any case, sorted; hidden files and folders are not data."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link back to a folder above
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        base = Path(parent)
        found += [base / name for name in sorted(names) if name.lower().endswith(suffixes) and name[0] != "."]
    return found


def to_number(value: Any, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"{what} is {value!r:.60}; write a finite number, such as 12.5")
    return number


def to_flag(value: Any, what: str) -> bool:
    text = str(value or 0).strip().lower()
    if text not in ("0", "0.0", "false", "", "unspecified", "1", "1.0", "true"):
        raise UserError(f"{what} is {value!r:.60}; write 0 or 1")
    return text in ("1", "1.0", "true")


def to_size(width: Any, height: Any) -> tuple[int, int] | None:
    """None where a tool left the size out, or wrote 0 or -1 for it."""
    size = round(to_number(width or 0, "the width")), round(to_number(height or 0, "the height"))
    return size if min(size) > 0 else None


def split_name(text: str) -> str | None:
    """`train`, `val`, `trainval` or `test` for the usual spellings, such as `instances_val2017` and `Validation`."""
    words = [_SPLITS.get(word, word) for word in re.findall("[a-z]+", text.lower())]
    return next((word for word in reversed(words) if word in ("train", "val", "trainval", "test")), None)


def suggestion(name: str, names: Iterable[str]) -> str:
    """The end of a message about a name that is not among `names`."""
    by_case = {other.casefold(): other for other in names}
    if close := get_close_matches(name.casefold(), by_case, n=1):
        return f'did you mean "{by_case[close[0]]}"?'
    return "it has " + (", ".join(list(by_case.values())[:30]) or "none") + (", …" if len(by_case) > 30 else "")
