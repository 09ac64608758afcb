"""Cutting the graph of a look into parts, so that its heavy layers can run in another engine and in bf16."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import onnx
from onnx.utils import Extractor
from torch import Tensor, nn

from mmunkad.export.operators import MARK, Named


class Part(NamedTuple):
    """It takes, by name, what the look takes and what the parts before it give."""

    graph: onnx.ModelProto
    is_heavy: bool

    @property
    def inputs(self) -> list[str]:
        return [value.name for value in self.graph.graph.input]

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.graph.graph.output]

    def digest(self) -> str:
        """Of what it computes. Names are left out, so models with the same trunk share that part."""
        state, numbers = hashlib.sha256(), {name: number for number, name in enumerate(self.inputs)}
        weights = {tensor.name: tensor for tensor in self.graph.graph.initializer}
        for node in self.graph.graph.node:
            state.update(
                repr([numbers.setdefault(name, len(numbers)) for name in (*node.input, *node.output)]).encode()
            )
            state.update(b"".join([node.op_type.encode(), *(own.SerializeToString() for own in node.attribute)]))
            for tensor in (weights[name] for name in node.input if name in weights):
                state.update(repr(list(tensor.dims)).encode() + tensor.raw_data)
        state.update(repr([numbers[name] for name in self.outputs]).encode())
        return state.hexdigest()[:32]


def _heavy_layers(model: Any) -> Iterator[tuple[Sequence[nn.Module], Sequence[nn.Module]]]:
    """For each heavy stretch of a model on a frozen trunk: the modules that it starts with, and those it ends with."""
    vit, head = model.backbone.vit, model.roi_head
    yield [vit.blocks[0]], [vit.norm]
    yield [head.bbox_head], [head.bbox_head]
    if refiner := getattr(head, "refiner", None):
        yield [refiner.resnet["fine"], refiner.merge], [refiner.summarise, refiner.sides.layers]
    if getattr(head, "memory", None):
        yield [head.memory], [head.memory]


def mark_heavy_layers(model: Any) -> None:
    """From now on, a trace of the model has marks on the tensors that go into each heavy stretch, and that come out."""
    stretch, last_side = 0, "out"

    def marked(side: str, _module: nn.Module, *given: Any) -> Any:
        nonlocal stretch, last_side
        stretch, last_side = stretch + ((last_side, side) == ("out", "in")), side
        name, values = f"{side}_{stretch}", given[-1]
        return Named.apply(values, name) if isinstance(values, Tensor) else tuple(Named.apply(v, name) for v in values)

    for firsts, lasts in _heavy_layers(model):
        for module in firsts:
            module.register_forward_pre_hook(partial(marked, "in"))
        for module in lasts:
            module.register_forward_hook(partial(marked, "out"))


def _marked(look: onnx.ModelProto, name: str) -> list[str]:
    return [node.output[0] for node in look.graph.node if node.name.startswith(f"{MARK}/{name}/")]


def _steps_of_tensors(look: onnx.ModelProto) -> dict[str, int]:
    """The part that computes each tensor that depends on the image. Light parts are even, and heavy ones odd."""
    steps, heavy = {value.name: 0 for value in look.graph.input}, dict[str, int]()
    for number in itertools.takewhile(lambda own: _marked(look, f"in_{own}"), itertools.count(1)):
        heavy |= dict.fromkeys(_marked(look, f"in_{number}"), 2 * number - 1)
        heavy |= dict.fromkeys(_marked(look, f"out_{number}"), 2 * number)
    for node in look.graph.node:
        if taken := [heavy.get(name, steps[name]) for name in node.input if name in steps]:
            steps |= dict.fromkeys(node.output, max(taken))
    return steps


def cut(look: onnx.ModelProto) -> list[Part]:
    steps, wanted = _steps_of_tensors(look), [value.name for value in look.graph.output]
    given = {value.name for value in look.graph.input}
    inputs: list[dict[str, None]] = [{} for _ in range(max(steps.values()) + 1)]
    for node in look.graph.node:
        if (step := steps.get(node.output[0])) is not None:
            inputs[step] |= {name: None for name in node.input if name in given or steps.get(name, step) < step}
    handed_on = dict.fromkeys(name for own in (*inputs, wanted) for name in own if name not in given)
    outputs = [[name for name in steps if name in handed_on and steps[name] == step] for step in range(len(inputs))]
    extract = Extractor(onnx.shape_inference.infer_shapes(look)).extract_model
    return [Part(extract(list(inputs[step]), own), step % 2 == 1) for step, own in enumerate(outputs) if own]
