"""Which photos a user's paths mean, and a distinct name for each."""

import os
from collections.abc import Sequence
from pathlib import Path

from mmunkad.errors import UserError
from mmunkad.runtime.images import IMAGE_SUFFIXES


def photos_in(path: Path) -> list[Path]:
    """A file itself, or the images in a folder and below it, less hidden ones such as macOS's `._` files."""
    if not path.is_dir():
        return [path]
    found = []
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        visible = (Path(folder, name) for name in files if not name.startswith("."))
        found += [file for file in visible if file.suffix.lower() in IMAGE_SUFFIXES]
    if not found:
        raise UserError(f"{path}: holds no image ({', '.join(IMAGE_SUFFIXES)})")
    return sorted(found)


def named_photos(inputs: Sequence[Path]) -> dict[str, Path]:
    """Each photo by its path below its input folder; if two would share a name, below the folder above them all."""
    roots: dict[Path, Path] = {}
    for given in (Path(os.path.abspath(path)) for path in inputs):
        for photo in photos_in(given):
            roots.setdefault(photo, given if given.is_dir() else given.parent)
    named = {photo.relative_to(root).as_posix(): photo for photo, root in roots.items()}
    if len(named) < len(roots):
        common = os.path.commonpath(list(roots.values()))
        named = {photo.relative_to(common).as_posix(): photo for photo in roots}
    return named
