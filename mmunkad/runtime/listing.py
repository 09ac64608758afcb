"""The files below a folder, and an account of what was passed over."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from mmunkad.runtime.files import UNFINISHED
from mmunkad.runtime.manifest import Manifest

OURS = "files that mmunkad wrote were not read"
HIDDEN = "hidden files and folders were not read"
LOOPS = "links to a folder above were not followed"
UNREADABLE = "files and folders that cannot be opened were not read"

_LITTER = ("._", ".DS_Store", "__MACOSX", ".git", ".lock", ".mmunkad")  # never data, so not worth a word


@dataclass
class Listing:
    files: list[Path] = field(default_factory=list)  # a folder's own files by name, then its subfolders'
    passed_over: dict[str, list[Path]] = field(default_factory=dict)  # by the reason, which is a sentence

    def pass_over(self, reason: str, path: Path) -> None:
        self.passed_over.setdefault(reason, []).append(path)


def list_files(folder: Path, depth: int = 100) -> Listing:
    """Search `depth` levels of subfolders, through links."""
    listing = Listing()
    _search(folder, depth, (), listing)
    return listing


def _search(folder: Path, depth: int, above: tuple[Path, ...], listing: Listing) -> None:
    real, manifest, subfolders = Path(os.path.realpath(folder)), Manifest(folder), []
    if any(visited.is_relative_to(real) for visited in above):
        return listing.pass_over(LOOPS, folder)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return listing.pass_over(UNREADABLE, folder)
    for entry in entries:
        if entry.name.startswith(_LITTER) or UNFINISHED.fullmatch(entry.name):
            continue
        path = folder / entry.name
        if entry.name.startswith("."):
            listing.pass_over(HIDDEN, path)
        elif manifest.is_output(entry.name):
            listing.pass_over(OURS, path)
        elif os.path.isfile(path) if entry.is_symlink() else entry.is_file():
            listing.files.append(path)
        elif os.path.isdir(path):
            subfolders.append(path)
        else:
            listing.pass_over(UNREADABLE, path)
    for subfolder in subfolders if depth else ():
        _search(subfolder, depth - 1, (*above, real), listing)
