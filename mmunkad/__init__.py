"""Open-set object detection for MMDetection. Importing this package is light; `mmunkad.register` loads the rest."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"
__all__ = ["OpenSetDetector", "checkpoint_path", "config_path", "train"]

_HOMES = {"OpenSetDetector": "detector", "checkpoint_path": "paths", "config_path": "paths", "train": "train"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mmunkad' has no attribute {name!r}")
    return getattr(import_module(f"mmunkad.apis.{_HOMES[name]}"), name)
