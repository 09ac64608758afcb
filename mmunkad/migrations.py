"""Reading what earlier releases stored. Everything that knows about an old format is here.

Format 1 (release 0.1.0) had one class for each head, whatever its settings, and its stages did not declare what they
start from. The names of the weights are the same in every format.
"""

import copy
from collections.abc import Mapping
from typing import Any

_FORMAT_1_TYPES = {
    **dict.fromkeys(("FastRPNHead", "TowerRPNHead", "PlusRPNHead"), "UnknownAwareRPNHead"),
    **dict.fromkeys(("FastRoIHead", "PlusRoIHead"), "OpenSetRoIHead"),
    "FastBBoxHead": "UnknownAwareBBoxHead",
    "DetDataPreprocessor": "OpenSetPreprocessor",
}
_LABELLING, _CALIBRATION = {"type": "PseudoLabelHook"}, {"type": "CalibrationHook"}
_FORMAT_1_STAGES: dict[int, dict[str, Any]] = {
    1: {"starts_from": None, "learns_from": None, "closing_hooks": [_LABELLING], "final": False},
    2: {"starts_from": 1, "learns_from": 1, "closing_hooks": [], "final": False},
    3: {"starts_from": 2, "learns_from": 1, "closing_hooks": [_LABELLING], "final": False},
    4: {"starts_from": 3, "learns_from": 3, "closing_hooks": [_CALIBRATION], "final": True},
}


def upgrade_heads(model: Mapping[str, Any]) -> dict[str, Any]:
    """A model's config with the subclasses that its heads' settings need, where it names only their base class.

    The detector does this as it is built, since MMDetection's tools give it a run's stored `config.py` unchanged.
    """
    model = dict(model)
    rpn, roi = model["rpn_head"], model["roi_head"]
    off_peak = "off_peak" in model["test_cfg"]["rpn"]
    if rpn["type"] == "UnknownAwareRPNHead" and "tower" in rpn:
        model["rpn_head"] = type(rpn)(
            rpn, type="PlusRPNHead" if off_peak or "loss_localisation" in rpn else "TowerRPNHead"
        )
    if roi["type"] == "OpenSetRoIHead" and ("memory" in roi or "second_look" in roi):
        model["roi_head"] = type(roi)(roi, type="PlusRoIHead")
    return model


def is_format_1(config: Mapping[str, Any]) -> bool:
    return "closing_hooks" not in config["stage"]


def upgrade_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A stage's whole config, as plain values. One of today's format is returned as it is."""
    config = copy.deepcopy(dict(config))
    if not is_format_1(config):
        return config
    known = ("number", "epochs", "min_iters", "max_iters", "stock_checkpoint", "labelling")
    config["stage"] = {key: config["stage"][key] for key in known} | _FORMAT_1_STAGES[config["stage"]["number"]]
    model = config["model"] = upgrade_heads(config["model"]) | {"fast": True}
    swaps = [(model["rpn_head"], "FastRPNHead"), (model["roi_head"], "FastRoIHead")]
    swaps += [(model["roi_head"]["bbox_head"], "FastBBoxHead")]
    for head, fast_type in swaps:
        if head["type"] == _FORMAT_1_TYPES[fast_type]:
            head["type"] = fast_type
    for loader in (config["train_dataloader"], config["test_dataloader"]):
        loader.pop("num_workers", None)  # it had an effect only on a GPU
        loader["dataset"].pop("data", None)
    config.pop("images_per_step", None)
    config["train_cfg"].pop("max_iters", None)
    return config | {"resume": True, "runner_type": "mmdet.StageRunner"}


def upgrade_record(record: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that a record of format 1 lacks. `config` is its config, upgraded."""
    stage, moves_trunk = record["stage"], "backbone" in config["model"]["trains"]
    return {
        "parent_stage": stage - 1 if record["parent_key"] else None,
        "trained_heads": ["rpn_head"] if stage == 1 else ["roi_head", "rpn_head"],
        "stale_heads": ["rpn_head"] if stage == 2 and moves_trunk else [],
        "final": stage == 4,
    }


def with_format_1_names(model: Mapping[str, Any]) -> dict[str, Any]:
    """A model's config as format 1 spelt it. Stage keys are digests of this, so that older runs still resume."""
    renamed = {key: with_format_1_names(value) if isinstance(value, dict) else value for key, value in model.items()}
    if renamed.get("fast") is True:
        del renamed["fast"]
    return renamed | ({"type": _FORMAT_1_TYPES[model["type"]]} if model.get("type") in _FORMAT_1_TYPES else {})
