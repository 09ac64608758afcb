"""Finding a model by a zoo name, a run directory or a checkpoint."""

import difflib
from pathlib import Path

from mmunkad.checkpoints.run_directory import FINAL, RunDirectory
from mmunkad.errors import UserError
from mmunkad.recipes import PACKAGE, recipes, shipped_configs
from mmunkad.runtime.onnx_model import is_onnx

WEIGHTS = PACKAGE / "weights"


def find_model(model: str | Path) -> Path:
    """A zoo name is a string with no slash, and outranks a folder of that name."""
    zoo, path = {file.stem: file for file in WEIGHTS.glob("*.safetensors")}, Path(model)
    if isinstance(model, str) and model in zoo:
        return zoo[model]
    if is_onnx(path):
        raise UserError(f"{path}: an ONNX file can only detect; give the model that it was exported from")
    if path.is_dir() and not (path / FINAL).is_file():
        return RunDirectory(path).final_model()
    if path.exists():
        return path / FINAL if path.is_dir() else path
    if model in recipes():
        raise UserError(f"{model} ships with no weights; train it with `mmunkad train --recipe {model}`")
    near = difflib.get_close_matches(path.stem, [*zoo, *shipped_configs()], 1)
    hint = f'did you mean "{near[0]}"?' if near else f"the zoo has {', '.join(sorted(zoo))}"
    raise UserError(f"{model}: no such config, zoo model, run directory or checkpoint; {hint}")
