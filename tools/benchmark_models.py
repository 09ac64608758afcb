"""One contestant of `benchmark.py`, in a process of its own: reads a job a line, and answers with its seconds.

All are Faster R-CNN R50-FPN for 20 classes with the same ImageNet trunk, frozen up to its first stage, 1,000 proposals
at test time, and 256 anchors or 512 RoIs an image in training. A job is a task and a batch of copies of an image:

    inference   one image to detections
    step 1      an SGD step for trunk and RPN
    step 2      an SGD step for trunk and box head, on given proposals
"""

import mmunkad.register

# isort: split
import json
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import mmdet
import torch
import torchvision
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.registry import OPTIMIZERS, init_default_scope
from mmengine.structures import InstanceData
from torch import Tensor

import mmunkad
from mmunkad.engine.devices import keep_all_threads
from mmunkad.engine.schedule import fused
from mmunkad.models.pretrained import pretrained_model
from mmunkad.runtime.images import read_image

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Loss = Callable[[str, int, Tensor, Tensor, Tensor], Any]


def mmdetection(name: str, imagenet: dict[str, Tensor]) -> tuple[Any, Loss]:
    init_default_scope("mmdet")
    stock = Path(mmdet.__file__).parent / ".mim/configs/_base_/models/faster-rcnn_r50_fpn.py"
    cfg = Config.fromfile(mmunkad.config_path("stage1_unkad") if name == "mmunkad" else stock).model
    cfg.roi_head.bbox_head.num_classes = 20
    if name == "mmunkad":
        cfg.trains = ["backbone", "neck", "rpn_head", "roi_head"]
    else:
        cfg.backbone.init_cfg = None
    model = MODELS.build(cfg)
    model.init_weights()
    model.backbone.load_state_dict(imagenet)

    def run(task: str, batch: int, image: Tensor, boxes: Tensor, proposals: Tensor) -> Any:
        shape = tuple(image.shape[1:])
        sample = DetDataSample(metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1, 1)})
        sample.gt_instances = InstanceData(bboxes=boxes, labels=boxes.new_zeros(len(boxes), dtype=torch.long))
        data = {"inputs": [image] * batch, "data_samples": [sample.clone() for _ in range(batch)]}
        if task == "inference":
            return model.test_step(data)
        inputs, samples = model.data_preprocessor(data, True).values()
        given = [InstanceData(bboxes=proposals) for _ in samples]
        if name == "mmunkad":
            model.trains = ("backbone", "neck", "rpn_head" if task == "step 1" else "roi_head")
            for sample, own in zip(samples, given, strict=True):
                sample.proposals = own
            losses = model.loss(inputs, samples)
        elif task == "step 1":
            losses = model.rpn_head.loss(model.extract_feat(inputs), samples)
        else:
            losses = model.roi_head.loss(model.extract_feat(inputs), given, samples)
        return model.parse_losses(losses)[0]

    return model, run


def torchvisions(_name: str, imagenet: dict[str, Tensor]) -> tuple[Any, Loss]:
    detection = torchvision.models.detection
    resnet = torchvision.models.resnet50(norm_layer=torchvision.ops.FrozenBatchNorm2d)
    resnet.load_state_dict(imagenet, strict=False)
    # As fasterrcnn_resnet50_fpn builds it when it has pretrained weights, which it would download itself.
    backbone = detection.backbone_utils._resnet_fpn_extractor(resnet, trainable_layers=3)
    model = detection.FasterRCNN(backbone, num_classes=21, min_size=600, max_size=1000)

    def run(task: str, batch: int, image: Tensor, boxes: Tensor, proposals: Tensor) -> Any:
        if task == "inference":
            return model([image / 255] * batch)
        target = {"boxes": boxes, "labels": boxes.new_ones(len(boxes), dtype=torch.long)}
        images, targets = model.transform([image / 255] * batch, [target] * batch)
        maps = model.backbone(images.tensors)
        if task == "step 1":
            return sum(model.rpn(images, maps, targets)[1].values())
        return sum(model.roi_heads(maps, [proposals] * batch, images.image_sizes, targets)[1].values())

    return model, run


def inputs_of(job: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
    """The image at short side 600, its boxes, and 1,000 seeded proposals, a fifth of them near a box."""
    image = torch.from_numpy(read_image(job["image"])).permute(2, 0, 1)
    scale = min(600 / min(image.shape[1:]), 1000 / max(image.shape[1:]))
    image = torchvision.transforms.functional.resize(
        image, [round(side * scale) for side in image.shape[1:]], antialias=True
    )
    boxes, limit = torch.tensor(job["boxes"]) * scale, torch.tensor(image.shape[:0:-1])
    torch.manual_seed(0)
    near = boxes[torch.randint(len(boxes), (200,))]
    near = near + (torch.rand(200, 4) - 0.5) * 0.3 * (near[:, 2:] - near[:, :2]).tile(2)
    corners, sides = torch.rand(800, 2) * limit * 0.9, 16 * 2 ** (4 * torch.rand(800, 1) + torch.rand(800, 2))
    proposals = torch.cat([near, torch.cat([corners, corners + sides], 1)]).clamp(min=0).minimum(limit.tile(2))
    return image.contiguous().to(DEVICE), boxes.to(DEVICE), proposals.to(DEVICE)


def learning(model: Any, task: str) -> list[Tensor]:
    left_out = "roi_head" if task == "step 1" else "rpn"
    return [value for name, value in model.named_parameters() if value.requires_grad and not name.startswith(left_out)]


def main(name: str, mode: str) -> None:
    """`mode` is `as installed`, `bf16` (with channels-last), or `amp` (fp16, as MMDetection's --amp)."""
    keep_all_threads()
    with redirect_stdout(sys.stderr):
        torch.manual_seed(0)
        imagenet = pretrained_model("resnet50.tv_in1k", num_classes=0).state_dict()
        model, run = (torchvisions if name == "torchvision" else mmdetection)(name, imagenet)
    model.to(DEVICE, memory_format=torch.channels_last if mode == "bf16" else torch.preserve_format)
    settings = {"type": "SGD", "lr": 1e-7, "momentum": 0.9, "weight_decay": 1e-4}
    settings = fused(settings) if name == "mmunkad" else settings  # as our runner does
    optimizers = {task: OPTIMIZERS.build(settings | {"params": learning(model, task)}) for task in ("step 1", "step 2")}
    print("ready", flush=True)
    for line in sys.stdin:
        job = json.loads(line)
        training, inputs = job["task"] != "inference", inputs_of(job)
        model.train(training)
        started = time.perf_counter()
        dtype = torch.float16 if mode == "amp" else torch.bfloat16
        with torch.set_grad_enabled(training), torch.autocast(DEVICE.type, dtype, mode != "as installed"):
            loss = run(job["task"], job["batch"], *inputs)
        if training:
            loss.backward()
            optimizers[job["task"]].step()
            model.zero_grad()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
