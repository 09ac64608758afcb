"""Writing the ONNX file, once it has been checked against the model."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from mmunkad.checkpoints.loading import LoadedModel
from mmunkad.datasets.builtin import builtin_folder
from mmunkad.errors import UserError
from mmunkad.export.agreement import Agreement
from mmunkad.export.graph import whole_graph
from mmunkad.runtime.files import atomic_path
from mmunkad.runtime.images import read_image
from mmunkad.runtime.onnx_model import OnnxModel, is_onnx
from mmunkad.structures.detections import ImageDetections

LEAST_AGREEMENT, CHANCE = 0.9, 4  # a share; and the detections that rounding alone may change in a few images


def _trial_images() -> Iterator[np.ndarray]:
    """Objects in a tall image and in a wide one, nothing at all, and a few pixels."""
    shapes = [read_image(path) for path in sorted((builtin_folder() / "test").glob("*.jpg"))[:5]]
    yield from (np.vstack(shapes[:2]), np.hstack(shapes[2:]), np.full((300, 400, 3), 128, np.uint8))
    yield np.asarray(Image.fromarray(shapes[0]).resize((7, 5)))


def export_model(
    loaded: LoadedModel, path: Path, reference: Callable[[np.ndarray], ImageDetections], images: Iterable[np.ndarray]
) -> Agreement:
    """`reference` runs the model in PyTorch, in fp32."""
    if not is_onnx(path):
        raise UserError(f"{path}: give the name of a file that ends with .onnx")
    graph, agreement = whole_graph(loaded).SerializeToString(), Agreement()
    exported = OnnxModel(path, graph)
    for image in tqdm(itertools.chain(_trial_images(), images), "checking", unit="image"):
        agreement.add(exported(image), reference(image))
    if agreement.agreeing + CHANCE < LEAST_AGREEMENT * agreement.compared:
        raise UserError(
            f"{loaded.path}: only {agreement.agreeing} of {agreement.compared} detections of its export agree with the "
            "model, so nothing was written. A module of your own must choose by tensors, and not by Python's `if`"
        )
    with atomic_path(path) as partial:
        partial.write_bytes(graph)
    return agreement
