"""Which photos a user's paths mean, and a distinct name for each."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mmunkad.errors import UserError
from mmunkad.runtime.images import IMAGE_SUFFIXES, is_image
from mmunkad.runtime.listing import Listing, list_files

NOT_IMAGES = "files of other kinds were passed over"
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")


@dataclass(frozen=True)
class Photos:
    paths: dict[str, Path]  # by the path below the input folder; if two would share it, below the folder above all
    notes: list[str]  # one line for each kind of file that was passed over


def is_video(path: Path) -> bool:
    return path.name.lower().endswith(VIDEO_SUFFIXES)


def find_photos(inputs: Iterable[str | os.PathLike], with_videos: bool = False) -> Photos:
    """Each file itself, and the images in each folder and below it."""

    def is_wanted(path: Path) -> bool:
        return is_image(path) or (with_videos and is_video(path))

    roots: dict[Path, Path] = {}
    skipped = Listing()
    for given in (Path(os.path.abspath(path)) for path in inputs):
        if not given.is_dir():
            roots.setdefault(given, given.parent)
            continue
        listing = list_files(given)
        for path in listing.files:
            if not is_wanted(path):
                listing.pass_over(NOT_IMAGES, path)
        if not (images := sorted(filter(is_wanted, listing.files))):
            raise UserError("; ".join([f"{given}: holds no image ({', '.join(IMAGE_SUFFIXES)})", *_notes(listing)]))
        for path in images:
            roots.setdefault(path, given)
        for reason, paths in listing.passed_over.items():
            skipped.passed_over.setdefault(reason, []).extend(paths)
    if roots and not any(map(os.path.exists, roots)):  # one missing file among others costs only itself
        raise UserError(f"{next(iter(roots))}: no such image file or folder")
    named = {photo.relative_to(root).as_posix(): photo for photo, root in roots.items()}
    if len(named) < len(roots):
        common = os.path.commonpath(list(roots.values()))
        named = {photo.relative_to(common).as_posix(): photo for photo in roots}
    return Photos(named, _notes(skipped))


def _notes(listing: Listing) -> list[str]:
    notes = []
    for reason, paths in listing.passed_over.items():
        suffixes = Counter(path.suffix.lower() or "with no suffix" for path in paths).most_common()
        count = ", ".join(f"{number} {suffix}" for suffix, number in suffixes) if reason == NOT_IMAGES else len(paths)
        names = ", ".join([str(paths[0]), *(path.name for path in paths[1:5]), *["…"] * (len(paths) > 5)])
        notes.append(f"{reason} ({count}): {names}")
    return notes
