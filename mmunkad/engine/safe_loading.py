"""Reading a `.pth` file without running code from it."""

import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from mmengine.utils import digit_version

from mmunkad.errors import UserError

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


def load_pth(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint")
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path}: not a whole PyTorch checkpoint")
    try:
        if digit_version(torch.__version__) < digit_version("2.6.0a0"):
            module = SimpleNamespace(__name__="pickle", Unpickler=ListedTypesOnly)
            return torch.load(str(path), "cpu", module, mmap=True)
        with torch.serialization.safe_globals([(inert(), name) for name in LOG_TYPES]):
            return torch.load(path, "cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path}: holds more than weights, and loading it could run code, so it is refused") from error
    except RuntimeError as error:
        raise UserError(f"{path}: not a whole PyTorch checkpoint ({error})") from error
