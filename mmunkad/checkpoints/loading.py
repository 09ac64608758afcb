"""From a model's name to a detector that is ready to run."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope
from torch import Tensor

from mmunkad.cache.digests import digest
from mmunkad.checkpoints.model_file import ModelRecord, load_weights, load_with_samples, stored_config
from mmunkad.checkpoints.zoo import find_model
from mmunkad.errors import UserError
from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.models.precision import choose_device
from mmunkad.runtime.manifest import sha256
from mmunkad.runtime.palette import open_set_meta


@dataclass(frozen=True)
class LoadedModel:
    model: OpenSetFasterRCNN
    cfg: Config
    record: ModelRecord
    path: Path  # of the file that it was read from, or, if it has been taught since, that it started from
    samples: Any  # what a taught model keeps of its examples

    def digest(self) -> str:
        """Changes with the weights, and with every setting that the detections depend on."""
        return digest(
            sha256(self.path), self.cfg.model, self.model.roi_head.operating_point(), str(self.model.compute_dtype)
        )


def load_detector(name: str | Path, **options: Any) -> LoadedModel:
    """The arguments are those of `OpenSetDetector`. `mmunkad.register` must have been imported."""
    path = find_model(name)
    return build_detector(*load_with_samples(path), path, **options)


def build_detector(
    weights: Mapping[str, Tensor],
    record: ModelRecord,
    samples: Any,
    path: Path,
    rule: str | None = None,
    false_alarms: float | None = None,
    device: str | None = None,
    precision: str = "auto",
    conf: float | None = None,
) -> LoadedModel:
    if conf is not None and not 0 <= conf <= 1:
        raise UserError(f"--conf is {conf}; give a score from 0 to 1")
    target = choose_device(device)
    if not record.final:
        raise UserError(f"{path}: is from stage {record.stage}; detection needs the model of the recipe's last stage")
    cfg = Config(stored_config(record, path))
    cfg.model.precision = precision
    test_cfg, rules = cfg.model.test_cfg.rcnn, cfg.model.roi_head.rules
    test_cfg.rule = rule or test_cfg.rule
    if false_alarms is not None:
        if "false_alarms" not in (rules.get(test_cfg.rule) or ()):
            raise UserError(f'{path}: the rule "{test_cfg.rule}" has no false-alarm setting')
        rules[test_cfg.rule].false_alarms = false_alarms
    for key, rule_cfg in rules.items():
        if rule_cfg and rule_cfg.type not in MODELS:
            raise UserError(f'{path}: its rule "{key}" is a {rule_cfg.type}; import the module that registers it')
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(cfg.model)
    load_weights(model, weights, path)
    model.to(target).eval()
    model.dataset_meta = open_set_meta(record.known)
    if conf is not None:
        model.roi_head.rule().keep_known_from(conf, model.roi_head.test_cfg)
    model.roi_head.operating_point()  # an uncalibrated rule fails here, and not at each image
    return LoadedModel(model, cfg, record, path, samples)


def in_fp32_on_the_cpu(loaded: LoadedModel) -> LoadedModel:
    """A copy of the model."""
    model = copy.deepcopy(loaded.model).cpu().requires_grad_(False)
    model.precision = "fp32"
    return replace(loaded, model=model)
