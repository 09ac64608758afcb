"""Writing the ONNX file, once it has been checked against the model."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmunkad.checkpoints.loading import LoadedModel
from mmunkad.errors import UserError
from mmunkad.export.agreement import Agreement, trial_images
from mmunkad.export.graph import whole_graph
from mmunkad.runtime.files import atomic_path
from mmunkad.runtime.onnx_model import OnnxModel, is_onnx
from mmunkad.structures.detections import ImageDetections

LEAST_AGREEMENT, CHANCE = 0.9, 4  # a share; and the detections that rounding alone may change in a few images


def export_model(
    loaded: LoadedModel, path: Path, reference: Callable[[np.ndarray], ImageDetections], images: Iterable[np.ndarray]
) -> Agreement:
    """`reference` runs the model in PyTorch, in fp32."""
    if not is_onnx(path):
        raise UserError(f"{path}: give the name of a file that ends with .onnx")
    try:
        graph, agreement = whole_graph(loaded).SerializeToString(), Agreement()
    except RuntimeError as error:
        raise UserError(f"{loaded.path}: PyTorch cannot export it: {str(error).splitlines()[0]}") from error
    exported = OnnxModel(path, graph)
    for image in tqdm(itertools.chain(trial_images(), images), "checking", unit="image"):
        agreement.add(exported(image), reference(image))
    if agreement.agreeing + CHANCE < LEAST_AGREEMENT * agreement.compared:
        raise UserError(
            f"{loaded.path}: only {agreement.agreeing} of {agreement.compared} detections of its export agree with the "
            "model, so nothing was written. A module of your own must choose by tensors, and not by Python's `if`"
        )
    with atomic_path(path) as partial:
        partial.write_bytes(graph)
    return agreement
