"""Starting a new training from the parts of a finished model that know no class."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from torch import nn

from mmunkad.checkpoints.model_file import CALIBRATED, ModelRecord, load_model, read_record
from mmunkad.checkpoints.zoo import WEIGHTS, find_model
from mmunkad.errors import UserError
from mmunkad.recipes import DEFAULT_RECIPE
from mmunkad.structures.records import Task
from mmunkad.structures.voc_classes import VOC_SPELLING

AUTO = "auto"
_NEVER_TAKEN = (*CALIBRATED, "rpn_head.tau_obj", "backbone.vit.")
_BY_CLASS = ("roi_head.bbox_head.fc_cls.", "roi_head.refiner.classify.")
_REGRESSION = "roi_head.bbox_head.fc_reg."


def classes_seen(record: ModelRecord) -> list[str]:
    """The classes that a model, or any model that it started from, was trained on."""
    return record.facts.get("classes_seen", record.known)


@dataclass(frozen=True)
class WarmStart:
    path: Path
    record: ModelRecord

    @property
    def key(self) -> str:
        """A zoo model goes by its name, so that a release with a new zoo does not train finished runs again."""
        return self.path.stem if self.path.parent == WEIGHTS else self.record.key

    def load_into(self, model: nn.Module, parts: Iterable[str], known: Iterable[str]) -> None:
        """Load each weight of `parts` that fits. Layers with a row for each class fit only the same class list."""
        left_out: tuple[str, ...] = _NEVER_TAKEN
        if list(known) != self.record.known:
            class_blind = json.loads(self.record.config)["model"]["roi_head"]["bbox_head"].get("reg_class_agnostic")
            left_out += _BY_CLASS if class_blind else (*_BY_CLASS, _REGRESSION)
        own, wanted = model.state_dict(), tuple(f"{part}." for part in parts)
        weights = {key: value for key, value in load_model(self.path)[0].items() if key.startswith(wanted)}
        fitting = (key for key in own.keys() & weights.keys() if own[key].shape == weights[key].shape)
        model.load_state_dict({key: weights[key] for key in fitting if not key.startswith(left_out)}, strict=False)


def find_warm_start(cfg: Mapping[str, Any], task: Task) -> WarmStart | None:
    """The start that `cfg.warm_start` names.

    `auto` is the zoo's model for any data but the benchmark, unless it does not suit. A named model must suit.
    """
    name = cfg.get("warm_start")
    if name is None or name == "none" or (name == AUTO and cfg["data"]["voc_coco"]):
        return None
    path = find_model(DEFAULT_RECIPE if name == AUTO else name)
    record = read_record(path)
    problem = _problem(record, cfg["model"]["backbone"], task)
    if problem and name != AUTO:
        raise UserError(f"{name}: {problem}; give another --from, or --from none")
    if problem:
        print_log(f"No warm start: the zoo's {DEFAULT_RECIPE} {problem}", "current")
        return None
    if not path.is_relative_to(WEIGHTS) and path.resolve().is_relative_to(Path(cfg["work_dir"]).resolve()):
        raise UserError(
            f"{name}: is in the run directory, where this training would replace it; give another --work-dir"
        )
    return WarmStart(path, record)


def _problem(record: ModelRecord, backbone: Mapping[str, Any], task: Task) -> str:
    theirs = json.loads(record.config)["model"]["backbone"]
    if any(json.dumps(theirs.get(key)) != json.dumps(backbone.get(key)) for key in ("model_name", "layers", "depth")):
        return "has another trunk than this recipe"
    seen = set(map(_spelling, classes_seen(record)))
    hidden = (name for images in task.tests.values() for name in images.classes[images.num_known :])
    if leaked := sorted({name for name in hidden if _spelling(name) in seen}):
        return f"was trained on {', '.join(leaked)}, which this run scores as unknown"
    return ""


def _spelling(name: str) -> str:
    return "".join(filter(str.isalnum, VOC_SPELLING.get(name.casefold(), name.casefold())))
