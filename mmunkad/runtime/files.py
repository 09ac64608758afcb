"""Writing, replacing and deleting files. Everything that mmunkad leaves on disk goes through here.

A killed process never leaves half a file under its final name. A file is replaced or deleted only if the folder's
manifest shows that mmunkad wrote it and nobody has edited it; any other file that is in the way gets a new name.
"""

import itertools
import logging
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mmunkad.errors import UserError
from mmunkad.runtime.manifest import Manifest, sha256

UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.partial")  # what a process that was killed while writing leaves

logger = logging.getLogger(__name__)


def unfinished_path(path: Path) -> Path:
    """A hidden name beside `path`, to write under."""
    return path.with_name(f".{uuid.uuid4().hex}.partial")


@contextmanager
def atomic_path(path: Path, manifest: Manifest | None = None) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has ended without an error.

    Pass the folder's `manifest` when replacing many files, so that it is read once.
    """
    if os.path.isdir(path):
        raise UserError(f"{path}: is a folder, and a file has to be written there; choose another name")
    manifest, partial = manifest or Manifest(path.parent), unfinished_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        digest = sha256(partial)
        same = path.is_file() and not path.is_symlink() and sha256(path) == digest
        if os.path.lexists(path) and not same and not manifest.is_unedited(path.name):
            set_aside(path, "was edited, or is not on record as written by mmunkad", manifest)
        if not (same and digest in manifest.digests.get(path.name, ())):
            manifest.add(path.name, digest)
        partial.replace(path)
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        if os.path.exists(partial):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_folder(path: Path, version: str, write: Callable[[Path], None]) -> None:
    """Have `write` fill a new folder, for the user to work in. One of the same `version` stays, edited or not, and any
    other gets a new name.
    """
    if os.path.isfile(mark := path / ".mmunkad-version") and mark.read_bytes() == version.encode():
        return
    partial = unfinished_path(path)
    try:
        partial.mkdir(parents=True)
        write(partial)
        (partial / mark.name).write_bytes(version.encode())
        if os.path.lexists(path):
            set_aside(path, "is for other photos or settings")
        Manifest(path.parent).add(path.name, None)
        partial.rename(path)
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {error}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def set_aside(path: Path, why: str, manifest: Manifest | None = None) -> Path:
    """Rename `a.json` to `a.old-1.json`, or to the next such name that is free, and say so."""
    manifest = manifest or Manifest(path.parent)
    names = (path.with_name(f"{path.stem}.old-{number}{path.suffix}") for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    if manifest.is_output(path.name):
        manifest.add(kept.name, None)
    path.rename(kept)
    logger.warning("warning: %s %s, so it is kept as %s", path, why, kept.name)
    return kept


def adopt(path: Path) -> None:
    """Put on record a file that is known to be mmunkad's, though release 0.1.0 wrote it."""
    Manifest(path.parent).add(path.name, sha256(path))


def remove(path: Path, manifest: Manifest | None = None) -> bool:
    """Delete a file if it is as mmunkad wrote it. Returns whether it was."""
    ours = bool(UNFINISHED.fullmatch(path.name)) or (manifest or Manifest(path.parent)).is_unedited(path.name)
    if ours:
        path.unlink(missing_ok=True)
    return ours


def remove_unfinished(folder: Path) -> None:
    """Delete what killed processes left half written. No other process may be writing to the folder."""
    for path in folder.glob(".*.partial"):
        if path.is_file():
            remove(path)


def clear(folder: Path) -> list[Path]:
    """Delete mmunkad's unedited files in a folder, and the folder if they were all it held. Returns what is left."""
    if not folder.is_dir():
        return []
    manifest = Manifest(folder)
    paths = [path for path in sorted(folder.iterdir()) if path != manifest.path]
    left = [path for path in paths if path.is_dir() or not remove(path, manifest)]
    if manifest.path.exists() and not any(path.name in manifest.digests for path in left):
        manifest.path.unlink()
        if not left and not folder.is_symlink():
            folder.rmdir()
    return left


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path], option: str) -> None:
    """Stop if one of `outputs` is one of `inputs`, under any name."""

    def identity(path: Path) -> tuple[int, int]:
        stat = path.stat()
        return stat.st_dev, stat.st_ino

    existing = {identity(path): path for path in outputs if os.path.exists(path)}
    for path in filter(os.path.exists, inputs if existing else ()):
        if output := existing.get(identity(path)):
            raise UserError(f"{output}: is an input, and would be overwritten; give another {option}")
