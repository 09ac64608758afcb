"""Importing the user's own modules, such as one that registers a rejection rule."""

import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from mmunkad.errors import UserError


def import_custom(names: Sequence[str]) -> list[ModuleType]:
    """Register mmunkad's modules, and then import `names`, which may lie in the current folder."""
    import_module("mmunkad.register")
    if names and "" not in sys.path:
        sys.path.append("")
    try:
        return [import_module(name) for name in names]
    except ModuleNotFoundError as error:
        raise UserError(f"--custom-imports: {error}") from error
