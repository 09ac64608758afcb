"""How the PyTorch operators that its exporter lacks, or writes slowly, become standard ONNX operators."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.onnx import symbolic_helper

OPSET = 18  # the first whose Resize can antialias
MARK = "mmunkad"  # the domain of `Named`
INT64 = 7  # in ONNX's numbering


def _constant(graph: Any, *values: float) -> Any:
    return graph.op("Constant", value_t=torch.tensor(values))


def _resize(graph: Any, maps: Any, size: Any, **settings: Any) -> Any:
    """`size` has a value for each axis."""
    nothing = symbolic_helper._optional_input_placeholder_tensor
    return graph.op("Resize", maps, nothing(graph), nothing(graph), size, **settings)


class Resize(torch.autograd.Function):
    """Bilinear resizing of uint8 images (1, H, W, 3): as Pillow does it with `antialias`, and else as OpenCV does."""

    @staticmethod
    def forward(_: Any, images: Tensor, shape: Tensor, antialias: bool) -> Tensor:
        maps = F.interpolate(
            images.permute(0, 3, 1, 2).float(), shape[1:3].tolist(), mode="bilinear", antialias=antialias
        )
        return (maps.permute(0, 2, 3, 1) + 0.5).byte()

    @staticmethod
    def symbolic(graph: Any, images: Any, shape: Any, antialias: bool) -> Any:
        if antialias:
            resized = _resize(graph, images, shape, mode_s="linear", antialias_i=1, exclude_outside_i=1)
        else:  # OpenCV rounds a half up, where ONNX Runtime would round bytes down, and floats to even
            maps = _resize(graph, graph.op("Cast", images, to_i=1), shape, mode_s="linear")
            resized = graph.op("Cast", graph.op("Add", maps, _constant(graph, 0.5)), to_i=2)
        return resized.setType(images.type().with_sizes([1, None, None, 3]))


class Named(torch.autograd.Function):
    """Leaves a tensor as it is, and marks it in the graph, so that it can be found there."""

    @staticmethod
    def forward(_: Any, tensor: Tensor, name: str) -> Tensor:
        return tensor.clone()

    @staticmethod
    def symbolic(graph: Any, tensor: Any, name: str) -> Any:
        return graph.op(f"{MARK}::{name}", tensor).setType(tensor.type())


def _smooth_bicubic(graph: Any, maps: Any, size: Any, *_: Any) -> Any:
    """For a transformer's position embedding."""
    first = maps.type().varyingSizes()[:2]
    shape = graph.op("Concat", _constant(graph, *first), graph.op("Cast", size, to_i=INT64), axis_i=0)
    resized = _resize(graph, maps, shape, mode_s="cubic", cubic_coeff_a_f=-0.5, antialias_i=1, exclude_outside_i=1)
    return resized.setType(maps.type().with_sizes([*first, None, None]))


def _argsort(graph: Any, values: Any, _stable: Any, axis: Any, descending: Any) -> Any:
    """ONNX's TopK is stable."""
    axis, largest = (symbolic_helper._parse_arg(own, "i") for own in (axis, descending))
    length = graph.op("Gather", graph.op("Shape", values), _constant(graph, axis))
    return graph.op("TopK", values, length, axis_i=axis, largest_i=largest, outputs=2)[1]


@contextmanager
def our_operators() -> Iterator[None]:
    functions: dict = {"aten::_upsample_bicubic2d_aa": _smooth_bicubic, "aten::argsort": _argsort}
    for name, function in functions.items():
        torch.onnx.register_custom_op_symbolic(name, function, OPSET)
    try:
        yield
    finally:
        for name in functions:
            torch.onnx.unregister_custom_op_symbolic(name, OPSET)
