"""Running the file that `mmunkad export` wrote, with ONNX Runtime."""

import json
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from mmunkad.errors import UserError
from mmunkad.runtime.cpu import thread_count
from mmunkad.structures.detections import ImageDetections

FORMAT = 1
OUTPUTS = ("boxes", "scores", "labels", "kept")
NOT_INSTALLED = 'ONNX needs more packages: run `pip install ".[onnx]"` in the mmunkad checkout'


def is_onnx(model: str | Path) -> bool:
    return str(model).lower().endswith(".onnx") and not os.path.isdir(model)


def open_session(graph: bytes, threads: int, save_optimised: Path | None = None, optimise: bool = True) -> Any:
    """Given as bytes, a graph can name no other file. With 0 `threads`, ONNX Runtime chooses their number."""
    import onnxruntime  # a command that runs no graph need not wait for it

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # other work follows each run
    if save_optimised:
        options.optimized_model_filepath = str(save_optimised)
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxModel:
    """Maps an RGB image to all its detections. `path` is the file that `graph` is read from, or is meant for."""

    def __init__(self, path: Path, graph: bytes | None = None) -> None:
        if graph is None and not path.is_file():
            raise UserError(f"{path}: no such file")
        if not find_spec("onnxruntime"):
            raise UserError(NOT_INSTALLED)
        try:
            self._session = open_session(graph or path.read_bytes(), thread_count())
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise UserError(f"{path}: is damaged, or is no ONNX file; export it again ({error})") from error
        about = self._session.get_modelmeta().custom_metadata_map
        if not {"mmunkad_format", "names"} <= about.keys():
            raise UserError(f"{path}: was not written by `mmunkad export`")
        if about["mmunkad_format"] != str(FORMAT):
            raise UserError(f"{path}: has format {about['mmunkad_format']}, and this is {FORMAT}; upgrade mmunkad")
        self.known = tuple(json.loads(about["names"])[:-1])

    def __call__(self, image: np.ndarray) -> ImageDetections:
        return ImageDetections(*self._session.run(OUTPUTS, {"image": image}))
