"""A model in whichever engine runs it. PyTorch is imported only if that is the one."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mmunkad.apis.engines import Find, cached_model, choose_engine, engine_key, stored_weights, with_fallback
from mmunkad.errors import UserError
from mmunkad.runtime.manifest import sha256
from mmunkad.runtime.onnx_model import OnnxModel, is_onnx


class Finder(NamedTuple):
    known: tuple[str, ...]
    find: Find  # several threads may call it at once
    digest: Callable[[], str]  # changes with all that the detections depend on


def exported_finder(path: Path, options: Mapping[str, Any]) -> Finder:
    """`options` are those of `load_detector`."""
    for name in ("rule", "conf", "false_alarms"):
        if options[name] is not None:
            option = "--" + name.replace("_", "-")
            raise UserError(f"{path}: holds its rule and its thresholds; give {option} to `mmunkad export` instead")
    if options["device"] not in (None, "cpu"):
        raise UserError(f"{path}: mmunkad runs an ONNX file on the CPU; for a GPU, give the model itself")
    model = OnnxModel(path)
    return Finder(model.known, model, lambda: sha256(path))


def open_finder(model: str | Path, engine: str | None, **options: Any) -> Finder:
    """The arguments are all those of `OpenSetDetector`."""

    @cache
    def through_pytorch(engine: str | None) -> Finder:
        from mmunkad.apis.detector import OpenSetDetector

        return OpenSetDetector(model, engine=engine, **options).finder

    if is_onnx(model):
        return exported_finder(Path(model), options)
    if choose_engine(engine) == "auto" and (weights := stored_weights(model)):
        key = engine_key(weights, options)
        if compiled := cached_model(key):
            find = with_fallback(compiled, lambda image: through_pytorch("torch").find(image))
            return Finder(compiled.known, find, lambda: key)
    return through_pytorch(engine)
