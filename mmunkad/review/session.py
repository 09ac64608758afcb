"""One review: its findings, its decisions, and the two things that can be made of them."""

import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmunkad.datasets.classes import refuse_look_alikes
from mmunkad.datasets.formats.source import Box
from mmunkad.datasets.writers import Written, write_data_set
from mmunkad.discovery.findings import read_findings
from mmunkad.discovery.grouping import smaller_half
from mmunkad.errors import UserError
from mmunkad.review.board import LOOSE, Board
from mmunkad.review.decisions import UNDO, Decision, DecisionLog
from mmunkad.structures.names import plain_name
from mmunkad.structures.records import ImageSet

if TYPE_CHECKING:
    from mmunkad.teaching.lesson import Lesson

LONGEST_NAME = 100
TAUGHT_IMAGES = 40  # of each class


class Review:
    """`model` takes the place of the one that `discover` used. Any thread may call the methods."""

    def __init__(self, folder: Path, model: str | None = None) -> None:
        self.folder, (self.found, self.origin) = folder, read_findings(folder)
        self.model, self.log = model or self.origin.model, DecisionLog(folder)
        self._lock, self._board, self._lines = threading.RLock(), Board.after(self.found, []), 0
        self.board()  # a fault in the decisions shows now

    @contextmanager
    def current(self) -> Iterator[Board]:
        """The board after all decisions so far. Nobody can add one until the block ends."""
        with self._lock, self.log.up_to_date():
            if self._lines != self.log.lines:
                self._board, self._lines = Board.after(self.found, self.log.standing), self.log.lines
            yield self._board

    def board(self) -> Board:
        with self.current() as board:
            return board

    def classes(self, board: Board) -> list[str]:
        return list(dict.fromkeys([*board.named_rows(), *self.found.images.known, *self.origin.model_classes]))

    def decide(self, asked: dict[str, Any]) -> None:
        """Check and store what the page asks for."""
        with self.current() as board:
            if asked.get("action") != UNDO:
                self.log.append(self._checked(asked, board))
            elif asked.get("version") != self.log.lines:
                raise UserError("Another tab has decided something since. Look at that before you undo.")
            elif self.log.standing:
                self.log.append({"action": UNDO})

    def _checked(self, asked: dict[str, Any], board: Board) -> Decision:
        action, rows = asked.get("action"), asked.get("boxes")
        if not (
            isinstance(rows, list) and rows and all(type(row) is int and 0 <= row < len(board.named) for row in rows)
        ):
            raise UserError("Choose some boxes first.")
        if "pile" in asked and not ((pile := board.piles.get(str(asked["pile"]))) and np.isin(rows, pile.rows).all()):
            raise UserError("Another tab has changed this group. Look at it again, and then decide.")
        if action in ("reject", "reopen"):
            return {"action": action, "boxes": rows}
        if action == "name":
            return {"action": action, "boxes": rows, "name": self._name(asked.get("name"), board)}
        if action == "correct" and len(rows) == 1:
            return {"action": action, "boxes": rows, "corners": self._corners(asked.get("corners"), rows[0])}
        if action == "move" and (group := asked.get("group")) in (None, LOOSE, *board.groups):
            return {"action": action, "boxes": rows, "group": group or board.new_group()}
        if action == "split" and len(rows) > 1:
            half = np.array(rows)[smaller_half(self.found.embeddings[rows])]
            return {"action": "move", "boxes": half.tolist(), "group": board.new_group()}
        raise UserError("That cannot be done with these boxes.")

    def _name(self, text: Any, board: Board) -> str:
        name = plain_name(text) if isinstance(text, str) else ""
        if not 0 < len(name) <= LONGEST_NAME or any(
            unicodedata.category(c) in ("Cc", "Cs", "Cn", "Zl", "Zp") for c in name
        ):
            raise UserError(f"A name is one line of 1 to {LONGEST_NAME} characters.")
        if name.casefold() == "unknown" and name not in self.found.images.known:
            raise UserError('"unknown" is what the model calls these already. Give a class, or leave them.')
        refuse_look_alikes([name], self.classes(board), "This review")
        return name

    def _corners(self, corners: Any, row: int) -> list[float]:
        record = self.found.images.images[self.found.boxes.images[row]]
        if isinstance(corners, list) and len(corners) == 4 and all(type(value) in (int, float) for value in corners):
            inside = np.clip(np.array(corners, float), 0, (record.width, record.height) * 2).round(2)
            if (inside[2:] - inside[:2] >= 1).all():
                return inside.tolist()
        raise UserError("A box must cover at least one pixel of its photo.")

    def _named(self) -> tuple[Board, dict[str, np.ndarray]]:
        if not (named := (board := self.board()).named_rows()):
            raise UserError(f"{self.folder}: no box has been named or accepted yet; do that in `mmunkad review` first")
        return board, named

    def write(self, out: Path, format: str | None = None) -> Written:
        """The data set with the named boxes added."""
        (board, named), added = self._named(), dict[str, list[Box]]()
        for name, rows in named.items():
            for image, corners in zip(self.found.boxes.images[rows], board.corners[rows].tolist(), strict=True):
                added.setdefault(self.found.images.images[image].name, []).append(Box("", name, tuple(corners)))
        return write_data_set(Path(self.origin.data), added, out, format)

    def examples(self) -> ImageSet:
        """Up to `TAUGHT_IMAGES` images of each named class, with all their boxes of those classes."""
        (board, named), images, found_in = self._named(), self.found.images, self.found.boxes.images
        chosen = set[int]()
        for rows in named.values():
            own = list(dict.fromkeys(found_in[rows].tolist()))
            chosen.update(own[index] for index in np.linspace(0, len(own) - 1, TAUGHT_IMAGES).round().astype(int))
        classes, records = tuple(named), []
        labels = np.array([classes.index(name) if name in classes else -1 for name in (*images.known, *board.names)])
        for image in sorted(chosen):
            record, rows = images.images[image], np.flatnonzero((found_in == image) & (board.named >= 0))
            no = np.zeros(len(rows), bool)
            added = {"boxes": board.corners[rows], "labels": images.num_known + board.named[rows]}
            joined: dict = {
                key: np.concatenate([getattr(record, key), more])
                for key, more in (added | {"difficult": no, "crowd": no}).items()
            }
            joined["labels"] = labels[joined["labels"]]
            records.append(replace(record, **{key: own[joined["labels"] >= 0] for key, own in joined.items()}))
        return ImageSet(str(self.folder), classes, len(classes), tuple(records))

    def teach(self, out: Path, progress: Callable[[int, int], None] | None = None, **options: Any) -> "Lesson":
        """Teach the model the named boxes, and save the new one in `out`. `options` are `OpenSetDetector`'s."""
        examples = self.examples()
        from mmunkad.apis.teach import teach_model  # brings torch

        return teach_model(self.model, examples, out, progress, **options)
