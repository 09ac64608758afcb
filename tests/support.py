"""Small versions of the recipes, for tests that train or run whole models."""

import argparse
import subprocess
import sys
from pathlib import Path

import mmdet
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope

import mmunkad
from mmunkad.apis.stages import RunOptions, build_runner
from mmunkad.cli.options import add_run_options, run_options

TOOLS = Path(__file__).parents[1] / "tools"
MMDET = Path(mmdet.__file__).parent / ".mim"
KNOWN = "ball,crate,tent"
FP32 = {"model.precision": "fp32"}
SMALL_RESNET = {
    "model.backbone.depth": 18,
    "model.neck.in_channels": [64, 128, 256, 512],
    "model.neck.out_channels": 32,
    "model.rpn_head.in_channels": 32,
    "model.rpn_head.feat_channels": 32,
    "model.roi_head.bbox_roi_extractor.out_channels": 32,
    "model.roi_head.bbox_head.in_channels": 32,
    "model.roi_head.bbox_head.fc_out_channels": 64,
    "model.train_cfg.rcnn.sampler.num": 32,
    "model.test_cfg.rpn.max_per_img": 50,
}
SMALL_IMAGES = {
    "model.backbone.weights": "resnet18.a1_in1k",
    "train_dataloader.dataset.pipeline.2.scale": (112, 112),
    "test_dataloader.dataset.pipeline.1.scale": (112, 112),
    "optim_wrapper.optimizer.lr": 0.01,
}


def small(config):
    """Config overrides that make a recipe quick."""
    if "plus" in config and "format_1" not in config:
        return {"model.backbone.size": 112, "sizing.tiles": 1, "augmented.count": 8, "model.train_cfg.rcnn.refined": 4}
    return {"model.backbone.size": 112} if "dinov2" in config or "plus" in config else SMALL_RESNET | SMALL_IMAGES


def options(config, work_dir, data, **overrides):
    """The command line of a small, short run."""
    overrides = small(config) | {"stage.max_iters": 30} | overrides
    pairs = (f"{key}={value}".replace(" ", "") for key, value in overrides.items())
    return ["--work-dir", str(work_dir), "--data", str(data), "--known", KNOWN, "--cfg-options", *pairs]


def runner(config, work_dir, data, load_from=None, **overrides):
    parser = argparse.ArgumentParser()
    add_run_options(parser)
    args = parser.parse_args(options(str(config), work_dir, data, **overrides))
    return build_runner(config, RunOptions(**run_options(args)), load_from=load_from)


def run(*command, check=True, python=sys.executable, **keywords):
    """Run Python in a process of its own. `stdout` has both of its streams."""
    command = [python, *map(str, command)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **keywords)
    assert done.returncode == 0 or not check, done.stdout
    return done


def weights(work_dir, stage):
    return torch.load(Path(work_dir) / f"stage{stage}/final.pth", weights_only=True)["state_dict"]


def same(a, b):
    """Bit-equal, NaN included."""
    return a.shape == b.shape and torch.equal(*(x.contiguous().flatten().view(torch.uint8) for x in (a, b)))


def build_model(config, **model):
    init_default_scope("mmdet")
    cfg = Config.fromfile(mmunkad.config_path(config))
    cfg.merge_from_dict(small(config) | FP32 | {"model.roi_head.bbox_head.num_classes": 3})
    return MODELS.build(cfg.model | model)


def stock_config():
    cfg = Config.fromfile(MMDET / "configs/_base_/models/faster-rcnn_r50_fpn.py")
    cfg.merge_from_dict(SMALL_RESNET | {"model.roi_head.bbox_head.num_classes": 3, "model.backbone.init_cfg": None})
    return cfg


def stock_model():
    init_default_scope("mmdet")
    return MODELS.build(stock_config().model)
