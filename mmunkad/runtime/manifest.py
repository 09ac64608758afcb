"""The record of what mmunkad wrote into a folder.

Each such folder has a hidden file with one JSON object a line: a `name`, and the `sha256` of what was written under it.
Lines are only added, and before the file itself is put in place, so several processes can share a folder and a kill
leaves no file unrecorded. A line with no digest marks a file or folder that readers skip, but that is never deleted.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

FORMAT = 1
NAME = ".mmunkad-manifest"

_STAGE = re.compile(r"stage\d(\.partial|-\d+)?")
_IN_RUN_DIRECTORY = {"test_pictures": re.compile(r"\d+_.*\.jpg"), "logs": re.compile(r"\d{8}_\d{6}|stage\d_.*\.py")}


def sha256(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            state.update(block)
    return state.hexdigest()


class Manifest:
    """The record of one folder, without its subfolders. It is read once, when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / NAME

    @cached_property
    def digests(self) -> dict[str, set[str | None]]:
        digests: dict[str, set[str | None]] = {}
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else ():
            with suppress(ValueError, KeyError, TypeError):  # the file of a damaged line counts as the user's
                entry = json.loads(line)
                digests.setdefault(entry["name"], set()).add(entry["sha256"])
        return digests

    def add(self, name: str, digest: str | None) -> None:
        with self.path.open("ab", buffering=0) as file:
            file.write(b"\n" + json.dumps({"format": FORMAT, "name": name, "sha256": digest}).encode())
        if "digests" in vars(self):
            self.digests.setdefault(name, set()).add(digest)

    def is_unedited(self, name: str) -> bool:
        """Whether the file is as mmunkad wrote it, so that it may be deleted or replaced."""
        path = self.folder / name
        return name in self.digests and path.is_file() and not path.is_symlink() and sha256(path) in self.digests[name]

    def is_output(self, name: str) -> bool:
        """Whether mmunkad made this file or folder, edited since or not, so that it is no part of a data set."""
        return name in self.digests or _is_from_first_release(self.folder, name)


def _is_from_first_release(folder: Path, name: str) -> bool:
    """Release 0.1.0 kept no record, so its outputs are told by their names and by the files around them."""
    if name.endswith(".boxes.jpg"):
        return any((above / "detections.json").is_file() for above in (folder, *folder.parents))
    if name == "discovered.json":
        return (folder / "gallery.html").is_file()
    if _STAGE.fullmatch(name):
        return any(os.path.isfile(folder / name / mark) for mark in ("final.pth", "progress.pth"))
    if name == "metrics.json":
        return _is_run_directory(folder)
    pattern = _IN_RUN_DIRECTORY.get(folder.name)
    return pattern is not None and bool(pattern.fullmatch(name)) and _is_run_directory(folder.parent)


def _is_run_directory(folder: Path) -> bool:
    marks = ("stage1.partial/progress.pth", *(f"stage{number}/final.pth" for number in (1, 2, 3, 4)))
    return any(os.path.isfile(folder / mark) for mark in marks)
