"""Names of classes and files, which people and systems spell in ways that look alike."""

import unicodedata
from functools import lru_cache


@lru_cache(4096)
def plain_name(name: str) -> str:
    """With accents composed, which macOS stores apart, ordinary spaces for no-break ones, and none around it."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip()
