"""The decisions of a review, one JSON object a line. Lines are only added, and are on disk before the page hears so.

An undo is a line too. What holds for each box follows from reading all lines in order.
"""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from mmunkad.discovery.findings import DECISIONS, FINDINGS
from mmunkad.errors import UserError
from mmunkad.runtime.manifest import sha256

FORMAT = 1
UNDO = "undo"

Decision = dict[str, Any]  # an `action`, its `boxes`, and its `name`, `group` or `corners`

logger = logging.getLogger(__name__)


class DecisionLog:
    """Several servers may share one. `standing` has the decisions that were not undone, oldest first."""

    def __init__(self, folder: Path) -> None:
        self.path, self.standing, self.lines = folder / DECISIONS, list[Decision](), 0
        self._findings, self._read_to = sha256(folder / FINDINGS)[:16], 0
        self._lock = FileLock(folder / ".lock")

    @contextmanager
    def up_to_date(self) -> Iterator[None]:
        """Read what others have added, and keep them out until the block ends."""
        with self._lock:
            self._read_on()
            yield

    def append(self, decision: Decision) -> None:
        """Only inside `up_to_date`."""
        line = json.dumps({"format": FORMAT, "findings": self._findings, **decision})
        with self.path.open("ab") as file:
            file.write(f"\n{line}".encode())  # the line break comes first, in case a killed writer left half a line
            file.flush()
            os.fsync(file.fileno())
        self._read_on()

    def _read_on(self) -> None:
        if not self.path.is_file():
            return
        with self.path.open("rb") as file:
            file.seek(self._read_to)
            for line in filter(bytes.strip, file):
                self._take(line)
            self._read_to = file.tell()

    def _take(self, line: bytes) -> None:
        self.lines += 1
        try:
            decision = json.loads(line)
            version, findings, action = decision["format"], decision["findings"], decision["action"]
        except (ValueError, KeyError, TypeError):
            logger.warning("warning: %s: decision %d is cut off or damaged, and is passed over", self.path, self.lines)
            return
        if version != FORMAT:
            raise UserError(f"{self.path}: has format {version}, and this is {FORMAT}; upgrade mmunkad")
        if findings != self._findings:
            raise UserError(f"{self.path}: is about other boxes than those in {FINDINGS}; move it back, or away")
        if action == UNDO:
            del self.standing[-1:]
        else:
            self.standing.append(decision)
