"""From a model's name to a detector that is ready to run."""

from dataclasses import dataclass
from pathlib import Path

from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope

from mmunkad.cache.digests import digest
from mmunkad.checkpoints.model_file import ModelRecord, load_model, load_weights, stored_config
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
    path: Path

    def digest(self) -> str:
        """Changes with the weights, and with every setting that the detections depend on."""
        return digest(
            sha256(self.path), self.cfg.model, self.model.roi_head.operating_point(), str(self.model.compute_dtype)
        )


def load_detector(
    name: str | Path,
    rule: str | None = None,
    false_alarms: float | None = None,
    device: str | None = None,
    precision: str = "auto",
    conf: float | None = None,
) -> LoadedModel:
    """The arguments are those of `OpenSetDetector`. `mmunkad.register` must have been imported."""
    if conf is not None and not 0 <= conf <= 1:
        raise UserError(f"--conf is {conf}; give a score from 0 to 1")
    target, path = choose_device(device), find_model(name)
    weights, record = load_model(path)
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
    return LoadedModel(model, cfg, record, path)
