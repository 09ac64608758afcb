"""Tracing a model into ONNX."""

import io
import json
import warnings
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper

from mmunkad import __version__
from mmunkad.checkpoints.loading import LoadedModel, in_fp32_on_the_cpu
from mmunkad.errors import UserError
from mmunkad.export.look import Look
from mmunkad.export.operators import MARK, OPSET, our_operators
from mmunkad.export.parts import mark_heavy_layers
from mmunkad.models.plus.zoom import ZoomRule
from mmunkad.runtime.onnx_model import FORMAT, OUTPUTS

TRACED_SHAPE = (61, 97, 3)  # any will do that is not square


def trace_look(loaded: LoadedModel, with_marks: bool = False) -> onnx.ModelProto:
    """The graph of `Look`. `with_marks` is for a model on a frozen trunk whose graph is to be cut into parts."""
    head = loaded.model.roi_head
    if head.rule().perturbs_image:
        raise UserError(
            f'{loaded.path}: the rule "{head.test_cfg.rule}" needs the gradient of the network, which ONNX cannot '
            "give; choose another with --rule"
        )
    module = Look(in_fp32_on_the_cpu(loaded)).eval()
    if with_marks:
        mark_heavy_layers(module.model)
    image = torch.randint(256, TRACED_SHAPE, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    file: Any = io.BytesIO()
    with warnings.catch_warnings(), our_operators(), torch.no_grad():
        warnings.simplefilter("ignore")  # the tracer warns of each check on a shape
        torch.onnx.export(
            module,
            (image, torch.ones(())),
            file,
            input_names=["image", "zoom"],
            output_names=[*OUTPUTS, "closer"],
            dynamic_axes={"image": {0: "height", 1: "width"}} | {name: {0: "detections"} for name in OUTPUTS},
            opset_version=OPSET,
            dynamo=False,
        )
    look = onnx.load_from_string(file.getvalue())
    for index, node in enumerate(own for own in look.graph.node if own.domain == MARK):
        node.name, node.op_type, node.domain = f"{MARK}/{node.op_type}/{index}", "Identity", ""
    del look.opset_import[1:]
    return look


def whole_graph(loaded: LoadedModel) -> onnx.ModelProto:
    """What `mmunkad export` writes: the usual look and, if the photo needs it, the closer one."""
    model = trace_look(loaded)
    graph = model.graph
    graph.initializer.append(helper.make_tensor("zoom", TensorProto.FLOAT, [], [1]))
    del graph.input[1:], graph.output[:]
    graph.output.extend(_results(""))
    if ZoomRule.of(loaded.cfg):
        _repeat_with_zoom(graph)
    model.producer_name, model.producer_version = "mmunkad", __version__
    score_thr, rule_thr = loaded.model.roi_head.operating_point().values()
    about = {"rule": loaded.model.roi_head.test_cfg.rule or "none", "score_thr": score_thr, "rule_thr": rule_thr}
    about |= {"names": [*loaded.record.known, "unknown"], "mmunkad_format": FORMAT}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    return model


def _results(prefix: str) -> list[onnx.ValueInfoProto]:
    kinds = TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
    return [
        helper.make_tensor_value_info(prefix + name, kind, [prefix + "detections", *[4] * (name == "boxes")])
        for name, kind in zip(OUTPUTS, kinds, strict=True)
    ]


def _repeat_with_zoom(graph: onnx.GraphProto) -> None:
    """Put the nodes into a loop. Its second round runs only if the first asks for a zoom above 1."""

    def scalar(name: str, kind: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, kind, [])

    inner = {name: f"found_{name}" for name in OUTPUTS} | {"zoom": "this_zoom"}
    for node in graph.node:
        node.input[:], node.output[:] = ([inner.get(name, name) for name in own] for own in (node.input, node.output))
    counters = [scalar("round", TensorProto.INT64), scalar("asked", TensorProto.BOOL)]
    body = helper.make_graph(
        [*graph.node, helper.make_node("Greater", ["closer", "zoom"], ["again"])],
        "look",
        [*counters, scalar("this_zoom", TensorProto.FLOAT), *_results("earlier_")],
        [scalar("again", TensorProto.BOOL), scalar("closer", TensorProto.FLOAT), *_results("found_")],
    )
    starts = [
        helper.make_tensor("rounds", TensorProto.INT64, [], [2]),
        helper.make_tensor("yes", TensorProto.BOOL, [], [1]),
    ]
    for name, value in zip(OUTPUTS, graph.output, strict=True):
        shape = [0, *[4] * (name == "boxes")]
        starts.append(helper.make_tensor(f"no_{name}", value.type.tensor_type.elem_type, shape, []))
    graph.initializer.extend(starts)
    del graph.node[:], graph.value_info[:]
    taken = ["rounds", "yes", "zoom", *(f"no_{name}" for name in OUTPUTS)]
    graph.node.append(helper.make_node("Loop", taken, ["last_zoom", *OUTPUTS], body=body))
