"""Writing a `.pth` file whole, and reading one without running code from it."""

import io
import os
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from mmengine.utils import digit_version

from mmunkad.errors import UserError
from mmunkad.runtime.files import atomic_path

# What MMEngine's training log adds to a stock checkpoint. None of it is needed, so each is read as an `Inert`.
LOG_TYPES = (
    "builtins.getattr",
    "__builtin__.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
)
TENSOR_TYPES = (
    "_codecs.encode",
    "collections.Counter",
    "collections.OrderedDict",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_tensor_v2",
)


def inert() -> type:
    """A new class that takes any arguments and state, and keeps none."""
    return type("Inert", (), {"__init__": lambda *_: None, "__setstate__": lambda *_: None})


class ListedTypesOnly(pickle.Unpickler):
    """The same protection for PyTorch before 2.6, whose `weights_only` cannot be told about MMEngine's types."""

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in LOG_TYPES:
            return inert()
        if f"{module}.{name}" in TENSOR_TYPES:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed")


def save_pth(path: Path, content: Mapping[str, Any]) -> None:
    buffer = io.BytesIO()  # torch.save would turn a full disk into an obscure RuntimeError
    torch.save(content, buffer)
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(buffer.getbuffer())
        file.flush()
        os.fsync(file.fileno())


def load_pth(path: Path, peek: bool = False) -> Any:
    """The file's checksums are verified, and its tensors are read into memory.

    With `peek` they are only mapped, and not verified. Drop them at once: Windows cannot move a mapped file.
    """
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint")
    try:
        with zipfile.ZipFile(path) as archive:
            if not peek and (damaged := archive.testzip()):
                raise UserError(f"{path}: is damaged, as the checksum of {damaged} shows; copy it again, or delete it")
        if digit_version(torch.__version__) < digit_version("2.6.0a0"):
            module = SimpleNamespace(__name__="pickle", Unpickler=ListedTypesOnly)
            return torch.load(str(path), "cpu", module, mmap=peek)
        with torch.serialization.safe_globals([(inert(), name) for name in LOG_TYPES]):
            return torch.load(path, "cpu", weights_only=True, mmap=peek)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path}: holds more than weights, and loading it could run code, so it is refused") from error
    except (RuntimeError, zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise UserError(f"{path}: not a whole PyTorch checkpoint ({error})") from error
