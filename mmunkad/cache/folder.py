"""The cache's folder: where it is, what it holds, and clearing it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from mmunkad.runtime.files import UNFINISHED, adopt, clear
from mmunkad.runtime.manifest import Manifest

PARTS = ("features", "mosaics", "models", "images", "engines")
DIGEST_INDEX = "digests.sqlite"

_DIGEST = "[0-9a-f]{32}"
_FIRST_RELEASE = re.compile(  # release 0.1.0 kept no record, and gave its files these names
    rf"features/{_DIGEST}/{_DIGEST}\.npy|mosaics/{_DIGEST}\.jpg"
    rf"|models/(config_{_DIGEST}\.py|unkad_(plus|dinov2)_{_DIGEST}\.pth)"
)


class Usage(NamedTuple):
    files: int
    size: int  # bytes
    others: list[Path]  # files that are not mmunkad's or, after clearing, that were edited


def cache_root() -> Path:
    """The folder for everything that can be computed again: `$MMUNKAD_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("MMUNKAD_CACHE") or user_cache_path("mmunkad")).expanduser().absolute()


def usage(part: str, clearing: bool = False) -> Usage:
    """What mmunkad has in one of `PARTS`. With `clearing`, that is deleted."""
    root, sizes, others = cache_root(), dict[Path, int](), list[Path]()
    was_a_cache = (root / DIGEST_INDEX).is_file()
    for name, _, file_names in os.walk(root / part, topdown=False):
        folder = Path(name)
        manifest = Manifest(folder)
        for path in (folder / file_name for file_name in sorted(file_names)):
            recorded = path.name in manifest.digests or UNFINISHED.fullmatch(path.name)
            if recorded or (was_a_cache and _FIRST_RELEASE.fullmatch(path.relative_to(root).as_posix())):
                sizes[path] = path.lstat().st_size
                if clearing and not recorded:
                    adopt(path)
            elif path != manifest.path:
                others.append(path)
        if clearing:
            others += [path for path in clear(folder) if sizes.pop(path, None) is not None]
    return Usage(len(sizes), sum(sizes.values()), others)
