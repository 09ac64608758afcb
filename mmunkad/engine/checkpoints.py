"""A stage's finished model: weights, class names, thresholds, config and provenance in one `.pth` file.

It holds only tensors and plain values, so `torch.load(weights_only=True)` and MMDetection's tools both read it.
"""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mmunkad.engine.safe_loading import load_pth
from mmunkad.errors import UserError
from mmunkad.runtime.files import atomic_path
from mmunkad.runtime.palette import open_set_meta

FORMAT = 1
FINAL = "final.pth"
ENTRY = {"custom_imports": {"imports": ["mmunkad.register"]}, "runner_type": "mmdet.StageRunner"}


@dataclass(frozen=True)
class Record:
    """Where a model came from. The keys are digests; see `Stage`."""

    recipe: str
    stage: int
    known: list[str]
    data_key: str
    parent_key: str | None
    training_key: str
    key: str
    config: str  # JSON, since MMEngine would execute config text
    facts: dict[str, Any]  # counts, timings and hardware


def save_pth(path: Path, content: Mapping[str, Any]) -> None:
    buffer = io.BytesIO()  # torch.save would turn a full disk into an obscure RuntimeError
    torch.save(content, buffer)
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(buffer.getbuffer())
        file.flush()
        os.fsync(file.fileno())


def save_model(path: Path, weights: Mapping[str, Tensor], record: Record) -> None:
    meta = {"dataset_meta": open_set_meta(record.known), "mmunkad": {"format": FORMAT, **asdict(record)}}
    save_pth(path, {"meta": meta, "state_dict": {key: value.cpu().contiguous() for key, value in weights.items()}})


def parse_record(stored: Mapping[str, Any], path: Path) -> Record:
    if stored.get("format") != FORMAT:
        raise UserError(f"{path}: has model format {stored.get('format')}, and this is {FORMAT}; upgrade mmunkad")
    return Record(**{key: value for key, value in stored.items() if key != "format"})


def load_model(path: Path) -> tuple[dict[str, Tensor], Record]:
    content = load_pth(path)
    if not isinstance(content, dict) or "mmunkad" not in content.get("meta", ()):
        raise UserError(f"{path}: not an mmunkad model; for a stock Faster R-CNN, see docs/mmdetection.md")
    return content["state_dict"], parse_record(content["meta"]["mmunkad"], path)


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


def stored_config(record: Record, source: Path) -> dict[str, Any]:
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

    return restored(json.loads(record.config)) | ENTRY


def config_text(config: Mapping[str, Any]) -> str:
    """A config file for MMDetection's tools."""
    text = "".join(f"{key} = {value!a}\n" for key, value in config.items() if key.isidentifier())
    return text.replace("{{", "\\x7b\\x7b")  # only a string can hold this, and MMEngine would take it for a template
