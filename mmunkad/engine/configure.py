"""Completing a stage's config from its data."""

import os
import time
from pathlib import Path

from mmengine.config import Config
from mmengine.logging import print_log

from mmunkad.checkpoints.zoo import find_model
from mmunkad.datasets.task import load_task
from mmunkad.engine.schedule import fused
from mmunkad.engine.settings import check_settings, is_setting
from mmunkad.engine.sizing import LOADERS, set_by_data_size, set_sizes, stored_tiles
from mmunkad.errors import UserError
from mmunkad.migrations import is_format_1, upgrade_config
from mmunkad.models.precision import choose_device, has_bf16
from mmunkad.models.rules.base import USUAL_CAP
from mmunkad.structures.records import Task

SHIPPED_CLASSES, SHIPPED_SIZE = 20, (448, 448)  # what our configs hold until the data and the trunk have had their say
SHIPPED_REFINED = 64


def checked(given: Config | dict) -> Config:
    """A copy in today's format, without the config file's own variables, once each setting is known to take effect."""
    given = Config(given) if isinstance(given, dict) else given
    settings = upgrade_config(given.to_dict())
    check_settings(settings, None if is_format_1(given) else given.text)
    choose_device(settings.get("device"))
    return Config({key: value for key, value in settings.items() if is_setting(key)})


def configure(given: Config | dict, task: Task | None = None) -> tuple[Config, Task]:
    """Check the settings, read the data, and set what follows from it. `given` is left as it is."""
    cfg = checked(given)
    if cfg.data.path:  # the user's own data outranks the configs' default
        cfg.data.voc_coco = None
    task = task or load_task(**cfg.data)
    cfg.data.update({key: os.path.abspath(cfg.data[key]) for key in ("path", "voc_coco") if cfg.data[key]})
    if cfg.data.get("hide") is not None or cfg.data.known is not None:  # a model stores its classes in one way
        cfg.data.update(known=list(task.train.known), hide=None)
    _set_classes(cfg, task)
    _set_input_size(cfg)
    if "sizing" in cfg:
        if cfg.load_from and cfg.sizing.tiles is None:
            cfg.sizing.tiles = stored_tiles(find_model(cfg.load_from))
        set_sizes(cfg, task.train)
    if cfg.get("by_data_size"):
        set_by_data_size(cfg, len(task.train.images))
    if "least_box_size" in cfg.model and not cfg.model.roi_head.get("refiner"):
        cfg.model.least_box_size = 0  # nothing would shrink the boxes again
    _raise_caps(cfg, max(len(image.labels) for image in task.train.images))
    _use_own_mixed_precision(cfg)
    if "pretrained" in cfg.model.backbone and (cfg.stage.starts_from or cfg.stage.stock_checkpoint or cfg.load_from):
        cfg.model.backbone.pretrained = False  # the checkpoint brings the trunk
    return cfg, task


def _set_classes(cfg: Config, task: Task) -> None:
    if "taught_labels" in cfg.model:  # its box head has only the trained classes
        return
    head, count = cfg.model.roi_head.bbox_head, task.train.num_known
    if head.num_classes not in (SHIPPED_CLASSES, count):
        raise UserError(
            f"model.roi_head.bbox_head.num_classes is {head.num_classes}, but the data has {count} known classes; "
            "leave it out, and choose the classes with --known"
        )
    head.num_classes = count


def _set_input_size(cfg: Config) -> None:
    if (side := cfg.model.backbone.get("size")) is None:
        return
    for name in LOADERS:
        for step in (cfg.get(name) and cfg[name].dataset.get("pipeline")) or ():
            key = {"Resize": "scale", "Pad": "size"}.get(step.type)
            if isinstance(step.get(key), list | tuple) and tuple(step[key]) == SHIPPED_SIZE:
                step[key] = side, side


def _raise_caps(cfg: Config, most_objects: int) -> None:
    """Make room in every list for the objects of the most crowded image. A cap below the usual one is left as it is."""
    rpn, rcnn = cfg.model.test_cfg.rpn, cfg.model.test_cfg.rcnn
    rooms = [(rcnn, "max_per_img", 2), (rcnn, "max_unknown_per_img", 2), (rpn, "max_per_img", 5), (rpn, "nms_pre", 40)]
    if rcnn.get("refined", 0) >= SHIPPED_REFINED:
        rcnn.refined = max(rcnn.refined, 2 * most_objects)
    for settings, key, per_object in rooms if most_objects > USUAL_CAP else ():
        if settings[key] >= USUAL_CAP:
            settings[key] = max(settings[key], per_object * most_objects)


def _use_own_mixed_precision(cfg: Config) -> None:
    """`--amp` asks for MMEngine's fp16, which needs a GPU. It is used only on one that has no bf16."""
    if cfg.optim_wrapper.type != "AmpOptimWrapper":
        return
    if cfg.model.precision != "auto" or not cfg.model.fast:
        raise UserError("--amp asks for mixed precision, and model.precision or model.fast for fp32; leave one out")
    device = choose_device(cfg.get("device")).type
    if device == "cpu" or has_bf16(device):
        cfg.optim_wrapper.type = "OptimWrapper"
        cfg.optim_wrapper.pop("loss_scale", None)
        print_log(f"--amp: {'the model runs in bf16' if has_bf16(device) else 'this CPU has no bf16, so it is fp32'}")


def for_mmengine(configured: Config) -> Config:
    """The config that MMEngine's runner is built from. Its `work_dir` is `logs/` in the run directory."""
    # Formatting the config for the log would take up to a second a stage.
    cfg = Config(configured.to_dict(), filename=configured.filename, format_python_code=False)
    cfg.work_dir, cfg.load_from = str(Path(cfg.work_dir, "logs")), None
    name = cfg.get("experiment_name") or f"stage{cfg.stage.number}"
    cfg.experiment_name = cfg.visualizer.name = f"{name}_{time.time_ns()}"  # MMEngine shares state between equal names
    if cfg.model.fast:
        cfg.optim_wrapper.optimizer = fused(cfg.optim_wrapper.optimizer)
    if cfg.get("val_cfg") is not None:
        cfg.val_dataloader = cfg.get("val_dataloader") or cfg.test_dataloader
        cfg.val_evaluator = cfg.get("val_evaluator") or cfg.test_evaluator
        cfg.custom_hooks = [*(cfg.custom_hooks or ()), {"type": "CalibrateBeforeValidationHook"}]
    return cfg
