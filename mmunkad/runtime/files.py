"""Writing files so that a killed process never leaves half of one under the final name."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from mmunkad.errors import UserError


def cache_root() -> Path:
    """The folder for everything that can be computed again: `$MMUNKAD_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("MMUNKAD_CACHE") or user_cache_path("mmunkad")).absolute()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has ended without an error."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")
