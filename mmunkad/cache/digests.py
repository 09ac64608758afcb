"""Digests of files and image sets. They change with the content, and not with where the files lie."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from mmunkad.cache.folder import DIGEST_INDEX, cache_root
from mmunkad.errors import UserError
from mmunkad.runtime import bit_depth
from mmunkad.runtime.images import JPEG_SUFFIXES, is_deep
from mmunkad.runtime.manifest import sha256
from mmunkad.structures.records import ImageSet

SETTLED_SECONDS = 2  # a younger file could change again within one tick of its file system's clock


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_digests(paths: Iterable[Path]) -> list[str]:
    """A digest of each file's content. A file is read again only if its inode, size or either time has changed."""
    index = cache_root() / DIGEST_INDEX
    index.parent.mkdir(parents=True, exist_ok=True)
    digests, fresh = [], []
    try:
        with closing(sqlite3.connect(index, timeout=120)) as memo:
            memo.execute("CREATE TABLE IF NOT EXISTS files (file TEXT PRIMARY KEY, stamp TEXT, digest TEXT)")
            for path in paths:
                stat = path.stat()
                key = ascii(str(path)), f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
                rows = memo.execute("SELECT digest FROM files WHERE file = ? AND stamp = ?", key).fetchall()
                digests.append(rows[0][0] if rows else sha256(path)[:32])
                if not rows and time.time() - stat.st_ctime > SETTLED_SECONDS:
                    fresh.append((*key, digests[-1]))
            with memo:
                memo.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", fresh)
    except sqlite3.Error as error:
        raise UserError(f"{index}: {error}; free some disk space, or delete this file") from error
    return digests


def image_digests(paths: Iterable[Path]) -> list[str]:
    """A digest of the picture that each file gives: of its content and, for more than 8 bits, of the rule for those."""
    paths = list(paths)
    deep = (not path.name.lower().endswith(JPEG_SUFFIXES) and is_deep(path) for path in paths)
    contents = zip(file_digests(paths), deep, strict=True)
    return [digest(content, bit_depth.RULE) if converted else content for content, converted in contents]


def image_set_digest(image_set: ImageSet) -> str:
    """Changes with any image, name, box or class, and not with where the files lie."""
    state = hashlib.sha256(digest(image_set.classes, image_set.num_known).encode())
    for record, content in zip(image_set.images, image_digests(r.path for r in image_set.images), strict=True):
        state.update(ascii((record.name, content, record.closed, len(record.labels))).encode())
        for array in (record.boxes, record.labels, record.difficult, record.crowd):
            state.update(array.tobytes())
    return state.hexdigest()[:32]
