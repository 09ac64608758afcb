"""What a reader finds in annotation files, before `check.py` turns it into records."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmunkad.errors import UserError
from mmunkad.structures.names import plain_name

UNLISTED = "unlisted"  # the split of an image that is in none of its data set's lists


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
    files: set[Path] = field(default_factory=set)  # besides its entries': those that it read, or names in a problem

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

    def all_files(self) -> set[Path]:
        return self.files.union(*((entry.file, entry.path) for entry in self.entries))

    def settle_classes(self) -> None:
        """Spell each class in one way, and add, in order of name, those that only the boxes mention."""
        used = {box.name for entry in self.entries for box in entry.boxes}
        for entry in self.entries if any(name != plain_name(name) for name in used) else ():
            entry.boxes = [box._replace(name=plain_name(box.name)) for box in entry.boxes]
        self.classes = list(dict.fromkeys([*map(plain_name, self.classes), *sorted(map(plain_name, used))]))
        self.category_ids = {key: plain_name(name) for key, name in self.category_ids.items() if name}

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
