"""What the decisions make of the proposed boxes, and the piles in which the page shows them.

Each box is open, named or rejected. An open box lies in one group. A pile's key is its kind, a colon, and a number or a
class: `group:3`, `missed:cat`, `loose:`, `like:cat`, `named:cat` or `rejected:`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mmunkad.discovery.grouping import likeness
from mmunkad.discovery.result import Discovery
from mmunkad.review.decisions import Decision

OPEN, REJECTED = -1, -2  # in `Board.named`; any other value is a place in `Board.names`
LOOSE = "loose:"
LIKE = 0.6  # the least similarity of a box that is brought forward
COMPARED = 200  # of a class's named boxes, and of the rejected ones


class Pile(NamedTuple):
    key: str
    rows: np.ndarray  # its boxes, in the order to show them


@dataclass(frozen=True, eq=False)
class Board:
    found: Discovery
    corners: np.ndarray  # (n, 4)
    groups: np.ndarray  # (n,) the key of the pile that a box is in while it is open
    named: np.ndarray  # (n,)
    names: list[str]

    @classmethod
    def after(cls, found: Discovery, decisions: Sequence[Decision]) -> "Board":
        known = found.images.known
        pairs = zip(found.boxes.labels.tolist(), found.groups.tolist(), strict=True)
        groups = np.empty(len(found.boxes), object)
        groups[:] = [
            f"missed:{known[label]}" if label < len(known) else LOOSE if group < 0 else f"group:{group + 1}"
            for label, group in pairs
        ]
        corners, named, names = found.boxes.boxes.copy(), np.full(len(groups), OPEN), dict[str, int]()
        for decision in decisions:
            rows, action = decision["boxes"], decision["action"]
            if action == "correct":
                corners[rows] = decision["corners"]
            elif action == "name":
                named[rows] = names.setdefault(decision["name"], len(names))
            else:
                named[rows] = REJECTED if action == "reject" else OPEN
                groups[rows] = decision["group"] if action == "move" else groups[rows]
        return cls(found, corners, groups, named, list(names))

    def named_rows(self) -> dict[str, np.ndarray]:
        """The boxes of each class that has any, best first."""
        rows = {name: np.flatnonzero(self.named == index) for index, name in enumerate(self.names)}
        return {name: own for name, own in rows.items() if len(own)}

    def new_group(self) -> str:
        numbers = (int(key[6:]) for key in set(self.groups) if key.startswith("group:"))
        return f"group:{1 + max(numbers, default=0)}"

    @cached_property
    def piles(self) -> dict[str, Pile]:
        """Those like named boxes, the groups with the most useful first, missed boxes, and then the rest."""
        members: dict[str, list[int]] = {}
        for row in np.flatnonzero(self.named == OPEN).tolist():
            members.setdefault(self.groups[row], []).append(row)
        piles = [Pile(key, np.array(rows)) for key, rows in members.items()]
        piles.sort(key=lambda pile: -self._usefulness(pile.rows))
        named = self.named_rows()
        in_order = [
            *self._like_named(named),
            *(Pile(key, self._typical_first(rows)) for key, rows in piles if key.startswith("group:")),
            *(pile for pile in piles if pile.key.startswith("missed:")),
            *(pile for pile in piles if pile.key == LOOSE),
            *(Pile(f"named:{name}", self._typical_first(rows)) for name, rows in named.items()),
            Pile("rejected:", np.flatnonzero(self.named == REJECTED)),
        ]
        return {pile.key: pile for pile in in_order if len(pile.rows)}

    def _usefulness(self, rows: np.ndarray) -> float:
        """The scores together, times how alike the boxes are: one decision settles many sure boxes of one kind."""
        return float(self.found.boxes.scores[rows].sum() * (self.found.embeddings[rows].mean(0) ** 2).sum())

    def _typical_first(self, rows: np.ndarray) -> np.ndarray:
        embeddings = self.found.embeddings[rows]
        return rows[np.argsort(-embeddings @ embeddings.mean(0), kind="stable")]

    def _like_named(self, named: dict[str, np.ndarray]) -> list[Pile]:
        """Each open box that is more like the named boxes of some class than like any others, or the rejected ones."""
        rows, embeddings = np.flatnonzero(self.named == OPEN), self.found.embeddings
        if not named or not len(rows):
            return []
        examples = [own for own in (*named.values(), np.flatnonzero(self.named == REJECTED)) if len(own)]
        samples = (embeddings[own[:: len(own) // COMPARED + 1]] for own in examples)
        similarity = np.stack([likeness(embeddings[rows], sample) for sample in samples], 1)
        order = np.argsort(-similarity.max(1), kind="stable")
        order = order[similarity.max(1)[order] >= LIKE]
        nearest = similarity.argmax(1)[order]
        return [Pile(f"like:{name}", rows[order[nearest == index]]) for index, name in enumerate(named)]
