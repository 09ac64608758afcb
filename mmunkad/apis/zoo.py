"""Finding configs and models by name. Nothing here imports torch until a model is read.

A model is named by a zoo name, a run directory or a checkpoint. A zoo model is a safetensors file with the trained
parts and the stage's record; its trunk comes from timm.
"""

import difflib
import json
from pathlib import Path
from typing import TYPE_CHECKING

from mmunkad.cache.digests import digest
from mmunkad.cache.folder import cache_root
from mmunkad.errors import UserError
from mmunkad.runtime.files import write_text

if TYPE_CHECKING:
    from torch import Tensor

    from mmunkad.engine.checkpoints import Record

DEFAULT_RECIPE = "unkad_plus"
PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = PACKAGE / ".mim/configs" if (PACKAGE / ".mim/configs").is_dir() else PACKAGE.parent / "configs"
WEIGHTS = PACKAGE / "weights"


def recipes() -> list[str]:
    return sorted(path.stem.removeprefix("stage1_") for path in CONFIGS.rglob("stage1_*.py"))


def _configs() -> dict[str, Path]:
    return {path.stem: path for path in CONFIGS.rglob("*.py") if path.parent.name != "_base_"}


def model_file(model: str | Path) -> Path:
    """A zoo name is a string with no slash, and outranks a folder of that name."""
    zoo, path = {file.stem: file for file in WEIGHTS.glob("*.safetensors")}, Path(model)
    if isinstance(model, str) and model in zoo:
        return zoo[model]
    for candidate in (path, path / "stage4/final.pth", path / "final.pth"):
        if candidate.is_file():
            return candidate
    if path.is_dir():
        raise UserError(f"{path}: has no stage4/final.pth; finish its training by running the same command again")
    if model in recipes():
        raise UserError(f"{model} ships with no weights; train it with `mmunkad train --recipe {model}`")
    near = difflib.get_close_matches(path.stem, [*zoo, *_configs()], 1)
    hint = f'did you mean "{near[0]}"?' if near else f"the zoo has {', '.join(sorted(zoo))}"
    raise UserError(f"{model}: no such config, zoo model, run directory or checkpoint; {hint}")


def read_record(model: str | Path) -> "Record":
    from safetensors import SafetensorError, safe_open

    from mmunkad.engine.checkpoints import load_model, parse_record

    path = model_file(model)
    if path.suffix != ".safetensors":
        return load_model(path)[1]
    try:
        with safe_open(path, "pt") as file:
            return parse_record(json.loads(file.metadata()["mmunkad"]), path)
    except (SafetensorError, KeyError, TypeError) as error:
        raise UserError(f"{path}: not an mmunkad model") from error


def read_model(model: str | Path) -> tuple[dict[str, "Tensor"], "Record"]:
    """All of a model's weights, trunk included."""
    from safetensors.torch import load_file

    from mmunkad.engine.checkpoints import load_model
    from mmunkad.models.pretrained import pretrained_model

    path = model_file(model)
    if path.suffix != ".safetensors":
        return load_model(path)
    record = read_record(path)
    trunk = json.loads(record.config)["model"]["backbone"]
    vit = pretrained_model(trunk["model_name"], img_size=trunk["size"])
    return {**vit.state_dict(prefix="backbone.vit."), **load_file(path)}, record


def config_path(name: str | Path) -> str:
    """A config file for MMDetection's tools: a stage's, by a name such as `stage2_unkad`, or a finished model's."""
    if Path(name).suffix in ("", ".py") and Path(name).stem in _configs():
        return str(_configs()[Path(name).stem])
    from mmunkad.engine.checkpoints import config_text, stored_config

    text = config_text(stored_config(read_record(name), model_file(name)))
    path = cache_root() / "models" / f"config_{digest(text)}.py"
    write_text(path, text)
    return str(path)


def checkpoint_path(name: str | Path) -> str:
    """A model's `.pth` file for MMDetection's tools, with its class names, thresholds and trunk."""
    path = model_file(name)
    if path.suffix != ".safetensors":
        return str(path)
    from mmunkad.cache.digests import file_digests
    from mmunkad.engine.checkpoints import save_model

    assembled = cache_root() / "models" / f"{path.stem}_{file_digests([path])[0]}.pth"
    if not assembled.is_file():
        save_model(assembled, *read_model(path))
    return str(assembled)
