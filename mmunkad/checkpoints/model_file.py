"""A model in one file: weights, class names, thresholds, config and provenance.

A stage's `.pth` file holds only tensors and plain values, so `torch.load(weights_only=True)` and MMDetection's tools
both read it. A zoo's `.safetensors` file has the same record, and leaves out the frozen trunk.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from mmunkad.checkpoints.pth import load_pth, save_pth
from mmunkad.errors import UserError
from mmunkad.migrations import upgrade_config, upgrade_record
from mmunkad.models.pretrained import pretrained_model
from mmunkad.recipes import PACKAGE
from mmunkad.runtime.palette import open_set_meta

FORMAT = 2
CALIBRATED = ("roi_head.rules.", "roi_head.memory.")  # what a closing hook sets anew
SAMPLES = "samples"
ZOO_DIGESTS = PACKAGE / "weights/digests.json"  # each zoo model's key, and the `weights_digest` of its file


@dataclass(frozen=True)
class ModelRecord:
    """Where a model came from. The keys are digests; see `engine/keys.py`."""

    recipe: str
    stage: int
    known: list[str]
    data_key: str
    parent_stage: int | None
    parent_key: str | None
    training_key: str
    key: str
    trained_heads: list[str]  # those that this stage or an earlier one has trained
    stale_heads: list[str]  # those of them whose trunk has changed since
    final: bool  # the recipe's finished detector
    config: str  # JSON, since MMEngine would execute config text
    facts: dict[str, Any]  # counts, timings and hardware
    format: int = FORMAT  # of the file that it was first written to


def save_model(path: Path, weights: Mapping[str, Tensor], record: ModelRecord, samples: Any = None) -> None:
    """`samples` are what a taught model keeps of its examples."""
    content: dict = {"meta": {"dataset_meta": open_set_meta(record.known), "mmunkad": stored_record(record)}}
    content["state_dict"] = {key: value.cpu().contiguous() for key, value in weights.items()}
    save_pth(path, content | ({SAMPLES: samples} if samples else {}))


def stored_record(record: ModelRecord) -> dict[str, Any]:
    return asdict(record) | {"format": FORMAT}


def _parse_record(stored: Mapping[str, Any], path: Path) -> ModelRecord:
    if stored.get("format") not in (1, FORMAT):
        raise UserError(f"{path}: has model format {stored.get('format')}, and this is {FORMAT}; upgrade mmunkad")
    if stored["format"] == 1:
        config = upgrade_config(json.loads(stored["config"]))
        stored = {**stored, **upgrade_record(stored, config), "config": json.dumps(config)}
    return ModelRecord(**stored)


def _record_in(content: Any, path: Path) -> ModelRecord:
    if not isinstance(content, dict) or "mmunkad" not in content.get("meta", ()):
        raise UserError(f"{path}: not an mmunkad model; for a stock Faster R-CNN, see docs/mmdetection.md")
    return _parse_record(content["meta"]["mmunkad"], path)


def read_record(path: Path) -> ModelRecord:
    if path.suffix != ".safetensors":
        return _record_in(load_pth(path, peek=True), path)
    try:
        with safe_open(path, "pt") as file:
            return _parse_record(json.loads(file.metadata()["mmunkad"]), path)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path}: not a whole mmunkad model") from error


def load_model(path: Path) -> tuple[dict[str, Tensor], ModelRecord]:
    """All of a model's weights, trunk included, and its record."""
    return load_with_samples(path)[:2]


def load_with_samples(path: Path) -> tuple[dict[str, Tensor], ModelRecord, Any]:
    if path.suffix != ".safetensors":
        content = load_pth(path)
        record = _record_in(content, path)
        return content["state_dict"], record, content.get(SAMPLES)
    record, weights = read_record(path), load_file(path)
    if json.loads(ZOO_DIGESTS.read_bytes()).get(record.key) not in (None, weights_digest(weights)):
        raise UserError(
            f"{path}: is damaged, since its weights are not those of the zoo's {record.recipe}; copy it again"
        )
    trunk = json.loads(record.config)["model"]["backbone"]
    vit = pretrained_model(trunk["model_name"], img_size=trunk["size"])
    return {**vit.state_dict(prefix="backbone.vit."), **weights}, record, None


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    state = hashlib.sha256()
    for name in sorted(weights):
        state.update(weights[name].contiguous().flatten().view(torch.uint8).numpy().data)
    return state.hexdigest()


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], source: Path, fresh: tuple[str, ...] = ()) -> None:
    """Load strictly, but for the parts whose names start with one of `fresh`. Rules may come and go."""
    own = model.state_dict()
    weights = {key: value for key, value in weights.items() if not key.startswith(fresh)}
    for key in sorted(own.keys() | weights.keys()):
        have, want = (tuple(side[key].shape) if key in side else "absent" for side in (weights, own))
        optional = key.startswith((*fresh, "roi_head.rules.")) and "absent" in (have, want)
        if have != want and not optional:
            raise UserError(f"{source}: belongs to another model: {key} is {have} there, and {want} in this config")
    model.load_state_dict(weights, strict=False)


def stored_config(record: ModelRecord, source: Path) -> dict[str, Any]:
    """The model's config. It names registered modules only, so building it imports and runs nothing else."""

    def restored(value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            if not str(value.get("type", "type")).isidentifier():
                raise UserError(f"{source}: its config asks for {value['type']!r}, which is not a registered module")
            return {key: restored(item, key) for key, item in value.items() if key != "custom_imports"}
        if isinstance(value, list):  # JSON has no tuples, and MMCV wants them for sizes
            items = [restored(item, name) for item in value]
            return tuple(items) if name.endswith(("scale", "size")) else items
        return value

    return restored(json.loads(record.config)) | {"custom_imports": {"imports": ["mmunkad.register"]}}


def config_text(config: Mapping[str, Any]) -> str:
    """A config file for MMDetection's tools."""
    text = "".join(f"{key} = {value!a}\n" for key, value in config.items() if key.isidentifier())
    return text.replace("{{", "\\x7b\\x7b")  # only a string can hold this, and MMEngine would take it for a template
