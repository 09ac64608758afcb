"""Compiling a model once, and finding it in the cache again without importing PyTorch.

A key covers the model's files, the options, mmunkad's own code, the libraries and the processor, so it cannot go stale.
"""

import json
import logging
import os
import platform
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmunkad.cache.digests import digest, file_digests
from mmunkad.cache.folder import cache_root
from mmunkad.errors import UserError
from mmunkad.recipes import PACKAGE
from mmunkad.runtime.compiled import CompiledModel, Step, compile_part, processor
from mmunkad.runtime.files import atomic_path, write_text
from mmunkad.runtime.manifest import Manifest
from mmunkad.structures.detections import ImageDetections

if TYPE_CHECKING:
    from mmunkad.checkpoints.loading import LoadedModel

Find = Callable[[np.ndarray], ImageDetections]  # from an RGB image to all its detections

ENGINES = ("auto", "torch")
LIBRARIES = ("torch", "torchvision", "timm", "mmdet", "onnx", "onnxruntime", "openvino")
TRACEABLE = ("mmunkad", "mmdet", "torch", "timm")  # a user's own module may hold logic that a trace would miss

logger = logging.getLogger(__name__)


def choose_engine(name: str | None) -> str:
    if (name := name or os.environ.get("MMUNKAD_ENGINE") or "auto") not in ENGINES:
        raise UserError(f'the engine is "{name}"; give {" or ".join(ENGINES)}')
    return name


@cache
def _installation() -> list[Any]:
    """A library counts as changed whenever it is installed again, which is far quicker to see than its version."""
    files = [Path(spec.origin) for spec in map(find_spec, LIBRARIES) if spec and spec.origin]
    gpus = shutil.which("nvidia-smi"), os.environ.get("CUDA_VISIBLE_DEVICES")
    return [file_digests(sorted(PACKAGE.rglob("*.py"))), [(file, file.stat().st_ctime_ns) for file in files], gpus]


def _machine() -> list[Any]:
    return [platform.machine(), *processor()]


def engine_key(weights: Any, options: Mapping[str, Any]) -> str:
    """`weights` identifies the model, and `options` are those of `load_detector`."""
    return digest(weights, options, _installation(), _machine())


def stored_weights(model: str | Path) -> list[Any] | None:
    """Identifies all that `find_model` would read. None if it has something to tell the user."""
    path, zoo = Path(model), PACKAGE / "weights" / f"{model}.safetensors"
    if isinstance(model, str) and path.name == model and zoo.is_file():
        path = zoo
    files = [path] if path.is_file() else sorted([*path.glob("final.pth"), *path.glob("stage*/final.pth")])
    if not files or (path.is_dir() and any(path.glob("stage*.partial"))):
        return None
    return [[str(file.relative_to(path)) for file in files], file_digests(files)]


def _folder() -> Path:
    return cache_root() / "engines"


def cached_model(key: str) -> CompiledModel | None:
    """None if it has not been compiled, or if a file of it has been damaged since."""
    with suppress(Exception):  # whatever is wrong, compiling again is the cure
        plan = json.loads((_folder() / f"{key}.json").read_bytes())
        steps = [Step(*step) for step in plan["steps"]]
        if file_digests(_folder() / step.file for step in steps) == plan["digests"]:
            return CompiledModel(_folder(), steps, plan["known"])
    return None


def can_compile(loaded: "LoadedModel") -> bool:
    """The paper's ResNet is quicker in PyTorch, and so is any model on a GPU."""
    model = loaded.model
    return (
        (model.device.type == "cpu" and model.fast and hasattr(model.backbone, "vit"))
        and not model.roi_head.rule().perturbs_image
        and all(type(module).__module__.partition(".")[0] in TRACEABLE for module in model.modules())
    )


def _compile_parts(loaded: "LoadedModel") -> list[Step]:
    from mmunkad.export.graph import trace_look
    from mmunkad.export.parts import cut

    steps, precision = list[Step](), loaded.model.precision
    for part in cut(trace_look(loaded, with_marks=True)):
        name = digest(part.digest(), precision, _installation()[1], _machine()) + ".bin"
        steps.append(Step(name, part.is_heavy, precision, part.inputs, part.outputs))
        if not Manifest(_folder()).is_unedited(name):
            with atomic_path(_folder() / name) as partial:
                compile_part(part.graph.SerializeToString(), steps[-1], partial)
    return steps


def compile_model(loaded: "LoadedModel", key: str, in_pytorch: Find) -> CompiledModel | None:
    """None, after a warning, if it fails, or if it then finds other things than PyTorch does."""
    logger.warning("Compiling the model for this machine. That is done once.")
    try:
        from mmunkad.export.agreement import has_the_best_of, trial_images

        steps, image = _compile_parts(loaded), next(trial_images())
        compiled = CompiledModel(_folder(), steps, loaded.record.known)
        if not has_the_best_of(compiled(image), in_pytorch(image)):
            raise UserError("it gives other detections")
        digests = file_digests(_folder() / step.file for step in steps)
        write_text(_folder() / f"{key}.json", json.dumps({"steps": steps, "digests": digests, "known": compiled.known}))
    except Exception as error:  # the engines and the exporter have many kinds of error
        logger.warning("warning: the model could not be compiled, so PyTorch runs it, more slowly: %s", error)
        return None
    return compiled


def with_fallback(compiled: Find, in_pytorch: Find) -> Find:
    def find(image: np.ndarray) -> ImageDetections:
        try:
            return compiled(image)
        except Exception as error:
            logger.warning("warning: the compiled model failed on an image, so PyTorch runs that: %s", error)
            return in_pytorch(image)

    return find
