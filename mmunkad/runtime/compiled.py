"""A model that has been compiled for this CPU, and runs without PyTorch.

It is the exported graph, in parts. OpenVINO runs the heavy layers, in bf16 where that is native. ONNX Runtime runs the
rest in fp32, since bf16 is too coarse for boxes. Where OpenVINO is not installed, ONNX Runtime runs all of it.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmunkad.runtime.cpu import cpu_flags, thread_count
from mmunkad.runtime.onnx_model import OUTPUTS, open_session
from mmunkad.structures.detections import ImageDetections

Run = Callable[[list[np.ndarray]], Sequence[np.ndarray]]


class Step(NamedTuple):
    """One compiled part."""

    file: str
    is_heavy: bool
    precision: str  # `auto` or `fp32`
    inputs: list[str]
    outputs: list[str]


@cache
def _openvino() -> Any:
    """Its `Core`, or None if it is not installed."""
    if find_spec("openvino") is None:
        return None
    converter = "openvino.tools.ovc"  # importing that reports to its makers, and we do not use it
    blocked: Any = None
    was_absent = sys.modules.setdefault(converter, blocked) is None
    try:
        import openvino
    finally:
        if was_absent:
            del sys.modules[converter]
    return openvino.Core()


def processor() -> list[Any]:
    """What a compiled part depends on, besides its graph."""
    facts = [os.environ.get("ONEDNN_MAX_CPU_ISA"), sorted(cpu_flags())]
    if core := _openvino():
        facts += [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    return facts


def _openvino_settings(precision: str) -> dict[str, Any]:
    """A compiled part must be read back with the precision that it was compiled for, or it gives nonsense."""
    in_bf16 = precision == "auto" and "BF16" in _openvino().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    settings = {"INFERENCE_NUM_THREADS": thread_count(), "ENABLE_CPU_PINNING": False}
    return settings | {"INFERENCE_PRECISION_HINT": "bf16" if in_bf16 else "f32"}


def compile_part(graph: bytes, step: Step, path: Path) -> None:
    if step.is_heavy and (core := _openvino()):
        compiled = core.compile_model(core.read_model(graph), "CPU", _openvino_settings(step.precision))
        path.write_bytes(compiled.export_model().getvalue())
    else:
        open_session(graph, 1, save_optimised=path)


def _load_part(path: Path, step: Step) -> Run:
    if not (step.is_heavy and (core := _openvino())):
        session = open_session(path.read_bytes(), thread_count() if step.is_heavy else 1, optimise=False)
        names = [value.name for value in session.get_inputs()]
        return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))
    request = core.import_model(path.read_bytes(), "CPU", _openvino_settings(step.precision)).create_infer_request()
    lock = threading.Lock()

    def run(inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
        with lock:  # ONNX Runtime's 64-bit integers are of a NumPy type that OpenVINO does not know
            return request.infer([own.view(own.dtype.str) for own in inputs], share_inputs=True).to_tuple()

    return run


class CompiledModel:
    """Maps an RGB image to all its detections. Several threads may call it at once."""

    def __init__(self, folder: Path, steps: Sequence[Step], known: Sequence[str]) -> None:
        self.known, self._steps = tuple(known), [(step, _load_part(folder / step.file, step)) for step in steps]

    def __call__(self, image: np.ndarray) -> ImageDetections:
        values = self._look(image, np.ones((), np.float32))
        if values["closer"] > 1:
            values = self._look(image, values["closer"])
        return ImageDetections(*(values[name] for name in OUTPUTS))

    def _look(self, image: np.ndarray, zoom: np.ndarray) -> dict[str, np.ndarray]:
        values = {"image": image, "zoom": zoom}
        for step, run in self._steps:
            values.update(zip(step.outputs, run([values[name] for name in step.inputs]), strict=True))
        return values
