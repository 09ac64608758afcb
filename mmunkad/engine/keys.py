"""The digests that tell a stage's current results from stale ones.

The training key covers all that shapes the weights: settings, data and the stage before. The key adds the settings of
the closing hooks, so that changing those alone trains nothing.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mmunkad.cache.digests import digest, file_digests
from mmunkad.checkpoints.model_file import ModelRecord
from mmunkad.datasets.stored_boxes import PROPOSALS, PSEUDO_LABELS
from mmunkad.engine.stage import Stage
from mmunkad.migrations import with_format_1_names

UNTRAINED = ("rules", "memory", "second_look")  # settings of the RoI head that no training step reads

_REPORTING_HOOKS = ("PicturesHook", "ProgressHook", "LoggerHook", "DetVisualizationHook", "IterTimerHook")
_RUNNER_OPTIONS = ("compile", "sync_bn", "efficient_conv_bn_eval", "model_wrapper_cfg")


class StageKeys:
    def __init__(self, stage: Stage, closing_hooks: Sequence[Any]) -> None:
        self._usual, self._unusual = _usual_digest(stage), _unusual_settings(stage.cfg.to_dict())
        if stage.warm_start:
            self._unusual["warm_start"] = stage.warm_start.key
        self._closing = [setting for hook in closing_hooks for setting in hook.settings(stage)]
        self.training = digest(self._usual, self._unusual) if self._unusual else self._usual
        self.whole = digest(self.training, self._closing)

    def fit_training_of(self, record: ModelRecord) -> bool:
        if record.format == 1 and self._unusual.keys() == {"stock_labelling"}:  # its keys left these settings out
            same_labelling = digest(_unusual_settings(json.loads(record.config))) == digest(self._unusual)
            return same_labelling and record.training_key == self._usual
        return record.training_key == self.training

    def fit_closing_of(self, record: ModelRecord) -> bool:
        return record.key == digest(record.training_key, self._closing)


def _usual_digest(stage: Stage) -> str:
    cfg = stage.cfg.to_dict()
    model, loader = with_format_1_names(cfg["model"]), cfg["train_dataloader"]
    del model["test_cfg"]
    model["roi_head"] = {key: value for key, value in model["roi_head"].items() if key not in UNTRAINED}
    if "roi_head" not in stage.trained_heads:
        del model["roi_head"], model["train_cfg"]["rcnn"]
    settings = [cfg["train_cfg"] | {"max_iters": stage.steps}]
    settings += [cfg.get(key) for key in ("optim_wrapper", "param_scheduler", "auto_scale_lr", "randomness")]
    settings += [model, loader["batch_size"], loader["dataset"], cfg["recipe"], stage.images_per_step]
    return digest(settings, stage.data_key, stage.parent and stage.parent.key, _input_digests(stage))


def _unusual_settings(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """What else shapes the weights. An entry that is not in use is left out, so it changes no other run's key."""
    hooks = [*(cfg.get("custom_hooks") or ()), *cfg["default_hooks"].values()]
    loader, pipeline = cfg["train_dataloader"], cfg["test_dataloader"]["dataset"]["pipeline"]
    is_frozen = "size" in cfg["model"]["backbone"]
    settings = {
        "hooks": [hook for hook in hooks if hook and hook["type"] not in _REPORTING_HOOKS],
        "stock_labelling": cfg["stage"]["stock_checkpoint"]
        and cfg["stage"]["max_iters"] != 0
        and [cfg["stage"]["labelling"], cfg["model"]["test_cfg"]["rpn"], pipeline],
        "live_features": is_frozen and not cfg["feature_cache"],
        "padded_views": is_frozen and any(step.get("keep_ratio") or step["type"] == "Pad" for step in pipeline),
        "sampling": [loader.get("batch_sampler"), loader["sampler"].get("seed")]
        if _samples_otherwise(loader)
        else None,
        **{key: cfg.get(key) for key in _RUNNER_OPTIONS},
    }
    return {key: value for key, value in settings.items() if value}


def _samples_otherwise(loader: Mapping[str, Any]) -> bool:
    return bool(loader.get("batch_sampler")) or "seed" in loader["sampler"]


def _input_digests(stage: Stage) -> list[str]:
    if stage.stock:
        return file_digests([stage.stock])
    if stage.labels_folder is None:
        return []
    for name in (PROPOSALS, PSEUDO_LABELS):
        if not (stage.labels_folder / name).is_file():
            raise stage.refusal(stage.cfg.stage.learns_from, f"{stage.labels_folder / name} is missing.")
    return file_digests([stage.labels_folder / PSEUDO_LABELS])
