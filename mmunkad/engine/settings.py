"""Refusing the settings that would have no effect.

A section with a `type` may hold what that class takes. The sections with none are listed here.
"""

import inspect
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from mmdet import registry
from mmdet.models.task_modules import BaseBBoxCoder, BaseSampler
from mmengine.registry import DefaultScope, Registry
from torch.utils.data import DataLoader

from mmunkad.errors import UserError, suggestion

NUMBER, NOTHING = (int, float), type(None)
PATH, NAMES = (str, Path, NOTHING), (str, list, tuple, NOTHING)

_TOP = (
    *("recipe", "stage", "data", "mosaics", "feature_cache", "device", "runner_type", "custom_imports"),
    *("sizing", "by_data_size", "augmented", "closer_look", "warm_start"),
    *("model", "work_dir", "load_from", "resume", "launcher", "randomness", "experiment_name", "default_scope"),
    *(f"{kind}_{part}" for kind in ("train", "val", "test") for part in ("cfg", "dataloader")),
    *("val_evaluator", "test_evaluator", "optim_wrapper", "param_scheduler", "auto_scale_lr"),
    *("default_hooks", "custom_hooks", "env_cfg", "log_processor", "log_level", "visualizer", "compile", "sync_bn"),
    *("model_wrapper_cfg", "find_unused_parameters", "activation_checkpointing", "efficient_conv_bn_eval"),
)
_LOADER = (
    *inspect.signature(DataLoader).parameters,
    *("num_batch_per_epoch", "disable_subprocess_warning"),
)
_SECTIONS: dict[str, Collection[str]] = {  # a dict gives the types that each value may have
    "recipe": {"name": str, "method": str},
    "stage": {
        **{"number": int, "starts_from": (int, NOTHING), "learns_from": (int, NOTHING), "final": bool},
        **{"epochs": NUMBER, "min_iters": int, "max_iters": (int, NOTHING)},
        **{"stock_checkpoint": PATH, "labelling": dict, "closing_hooks": (list, tuple)},
    },
    "stage.labelling": {
        **dict.fromkeys(("deviations", "foreground_iou", "max_iou", "nms_iou"), NUMBER),
        **{"pseudo_labels": bool},
        **dict.fromkeys(("by_detector", "break_even", "stranger_than"), (*NUMBER, NOTHING)),
    },
    "data": {"voc_coco": PATH, "path": PATH, "known": NAMES, "hide": NAMES, "seed": int},
    "sizing": {"tiles": (*NUMBER, NOTHING), **dict.fromkeys(("most_tiles", "object_patches", "mosaic_share"), NUMBER)},
    "by_data_size": {"images": int, **dict.fromkeys(("background", "strangers", "unknown_thr"), (list, tuple))},
    "augmented": {"count": (int, NOTHING), "total_tiles": NUMBER, "most_per_image": NUMBER, "flip": bool},
    "closer_look": {"most_tiles": NUMBER, "largest_object": (*NUMBER, NOTHING), "image_pixels": (int, NOTHING)},
    "mosaics": {"share": (*NUMBER, NOTHING), "most": int, "grids": (list, tuple), "size": int, "seed": int},
    "randomness": {"seed": (int, NOTHING), "diff_rank_seed": bool, "deterministic": bool},
    "auto_scale_lr": {"enable": bool, "base_batch_size": int},
    "env_cfg": ("cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"),
    "env_cfg.mp_cfg": ("mp_start_method", "opencv_num_threads"),
    "model.train_cfg": ("rpn", "rcnn"),
    "model.train_cfg.rpn": ("assigner", "sampler", "allowed_border", "pos_weight", "debug"),
    "model.train_cfg.rcnn": ("assigner", "sampler", "pos_weight", "debug", "refined"),
    "model.test_cfg": ("rpn", "rcnn"),
    "model.test_cfg.rcnn": {
        **{"rule": (str, NOTHING), "score_thr": NUMBER, "nms": dict, "unknown_nms_iou": NUMBER},
        **{"max_per_img": int, "max_unknown_per_img": int, "refined": int},
    },
    **{f"model.test_cfg.{head}.nms": ("type", "iou_threshold") for head in ("rpn", "rcnn")},
    "optim_wrapper.clip_grad": ("type", "max_norm", "norm_type", "clip_value", "error_if_nonfinite", "foreach"),
    **{f"{kind}_dataloader": _LOADER for kind in ("train", "val", "test")},
    "train_dataloader.dataset": ("type", "split", "pipeline", "learn_difficult"),
    "test_dataloader.dataset": ("type", "split", "pipeline", "test_mode"),
}
_FIXED = {  # each of these has this value, or is absent
    "train_dataloader.dataset.type": ("OpenSetDataset", "name your data in data.path"),
    "test_dataloader.dataset.type": ("OpenSetDataset", "name your data in data.path"),
    "train_dataloader.dataset.split": ("train", "leave it out"),
    "train_dataloader.sampler.type": ("ResumableSampler", "leave it out"),
    "train_cfg.type": ("ResumableLoop", "set the length with stage.epochs"),
    "train_cfg.max_iters": (None, "use stage.max_iters and stage.min_iters"),
    "train_cfg.start": (None, "a stage resumes by itself"),
    "train_dataloader.sampler.start": (None, "a stage resumes by itself"),
    **{f"model.test_cfg.{head}.nms.type": ("nms", "the rules use plain NMS") for head in ("rpn", "rcnn")},
}
_NOT_REGISTERED = re.compile(r"model\..*\.(\w+_cfg|roi_layer|dcn|plugins)|.*\.(collate_fn|worker_init_fn)")
_REGISTRIES = [value for value in vars(registry).values() if isinstance(value, Registry)]


def is_setting(key: str) -> bool:
    """Whether a top-level name is one that a runner reads, and not a variable of the config file."""
    return key in _TOP


def check_top_level(key: str) -> None:
    if not is_setting(key):
        raise _no_such_setting("", key, _TOP)


def check_settings(cfg: Mapping[str, Any], text: str | None) -> None:
    """`text` is the source of the config and of its bases; with None, any other top-level name may be a variable."""
    for key, value in cfg.items():
        if is_setting(key):
            with DefaultScope.overwrite_default_scope("mmdet"):
                _check(key, value)
        elif text is not None and not _is_read(key, text):
            check_top_level(key)
    model, stage = cfg["model"], cfg["stage"]
    _check_keys("model.test_cfg.rpn", model["test_cfg"]["rpn"], _registered("model", model["rpn_head"]).TEST_SETTINGS)
    if (
        cfg["train_dataloader"]["batch_size"] < 1
        or min(stage["epochs"], stage["min_iters"], stage["max_iters"] or 0) < 0
    ):
        raise UserError("the batch size must be at least 1, and a stage's epochs and steps at least 0")
    _check_sizing(cfg)
    trainable = [part for part in ("backbone", "neck", "rpn_head", "roi_head") if model.get(part)]
    trainable = trainable[1:] if model["backbone"]["type"] in ("FrozenViT", "TiledViT") else trainable
    if not set(model["trains"]) <= set(trainable):
        raise UserError(f"model.trains is {model['trains']}; give a list of some of {', '.join(trainable)}")
    if "roi_head" in model["trains"] and not (stage["learns_from"] or stage["stock_checkpoint"]):
        raise UserError("the box head learns on stored proposals; name the stage that made them in stage.learns_from")
    for name, rule in model["roi_head"]["rules"].items():
        if rule is not None and "type" not in rule:
            others = [key for key in model["roi_head"]["rules"] if key != name]
            raise _no_such_setting("model.roi_head.rules", name, others)
    for key in ("train_cfg.val_interval", "train_cfg.val_begin", "val_dataloader", "val_evaluator"):
        if cfg.get("val_cfg") is None and (cfg.get(key) or key.removeprefix("train_cfg.") in cfg["train_cfg"]):
            raise UserError(f"{key} has no effect without val_cfg; add val_cfg.type=ValLoop")


def _check_sizing(cfg: Mapping[str, Any]) -> None:
    sections = {name: cfg.get(name, {}) for name in ("sizing", "augmented")}
    sections |= {name: cfg[name] for name in ("by_data_size", "closer_look") if cfg.get(name)}
    if not any(sections.values()) and cfg["mosaics"]["share"] is not None:
        return
    for name, section in sections.items():
        if missing := set(_SECTIONS[name]).difference(section):
            raise UserError(f"{name}.{min(missing)} is not set; sizes follow the data only in a recipe like unkad_plus")
        for key, value in section.items():
            positive = key in ("tiles", "most_tiles", "largest_object", "image_pixels")
            if isinstance(value, list | tuple):
                if len(value) != 2 or not all(isinstance(each, NUMBER) and each >= 0 for each in value):
                    raise UserError(f"{name}.{key} is {value}; give two numbers, for fewer images and for more")
            elif value is not None and (value <= 0 if positive else value < 0):
                raise UserError(f"{name}.{key} is {value}; it must be {'above' if positive else 'at least'} 0")
    if not 0 <= (cfg["stage"]["labelling"].get("stranger_than") or 0) <= 1:
        raise UserError("stage.labelling.stranger_than is a share; give a number from 0 to 1")


def _is_read(variable: str, text: str) -> bool:
    """Whether a variable is used after it is last set. Setting it anew changes nothing that a base built from it."""
    name = re.escape(variable)
    after = re.split(rf"(?m)^{name}\s*=(?!=)", re.sub("#.*", "", text))[-1]
    return bool(re.search(rf"(?<![\w\"'/]){name}\b(?!\s*=[^=])", after))


def _check(path: str, value: Any) -> None:
    if path in _FIXED and value != _FIXED[path][0]:
        raise UserError(f"{path} cannot be {value!r}; {_FIXED[path][1]}")
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _check(f"{path}.{index}", item)
    if not isinstance(value, dict) or _NOT_REGISTERED.fullmatch(path):
        return
    if "type" in value:
        _check(f"{path}.type", value["type"])
    if path in _SECTIONS:
        _check_keys(path, value, _SECTIONS[path])
    elif value.get("type") == "LoadImageFromFile":  # our reader takes its place, and has no options
        _check_keys(path, {key: item for key, item in value.items() if item is not None}, ["type"])
    elif "type" in value and (arguments := _arguments(_registered(path, value))) is not None:
        extras = ["constructor", "paramwise_cfg"] if path == "optim_wrapper" else []
        extras += ["priority"] if "_hooks." in path else ["convert_to_iter_based"] if "scheduler" in path else []
        _check_keys(path, value, [*arguments, *extras, "type", "_scope_"])
    for key, item in value.items():
        _check(f"{path}.{key}", item)


def _check_keys(path: str, section: Mapping[str, Any], allowed: Collection[str]) -> None:
    for key, value in section.items():
        if key not in allowed:
            raise _no_such_setting(path, key, allowed)
        if isinstance(allowed, dict) and not isinstance(value, kinds := allowed[key]):
            names = [kind.__name__.removesuffix("Type") for kind in (kinds if isinstance(kinds, tuple) else [kinds])]
            raise UserError(f"{path}.{key} is {value!r}; it must be {' or '.join(names)}")


def _no_such_setting(path: str, key: str, allowed: Collection[str]) -> UserError:
    return UserError(f"{f'{path}.{key}'.lstrip('.')}: no such setting; {suggestion(str(key), allowed)}")


def _registered(path: str, section: Mapping[str, Any]) -> Any:
    name = section["type"]
    if not isinstance(name, str):
        return name
    for each in _REGISTRIES:
        if (found := each.get(name)) is not None:
            return found
    names = [key for each in _REGISTRIES for key in (*each.module_dict, *(each.parent or each).module_dict)]
    raise UserError(f'{path}.type: "{name}" is not a registered module; {suggestion(name, names)}')


def _arguments(module: Any) -> list[str] | None:
    """The keywords that a class takes, those that it passes on to its bases included; None if it takes any."""
    names: list[str] = []
    for base in inspect.getmro(module) if inspect.isclass(module) else ():
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
            passes_on = any(each.kind == each.VAR_KEYWORD for each in parameters)
            if not passes_on or base in (BaseSampler, BaseBBoxCoder):  # those two drop what they do not know
                return names
            if not base.__module__.startswith(("mmunkad", "mmdet", "mmcv", "mmengine")):
                return None  # the user's own class may read them itself
    return None
