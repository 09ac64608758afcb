"""Finding the configs of a recipe or a stage by name."""

import os
import re
from pathlib import Path

from mmunkad.errors import UserError, only_answer, suggestion

DEFAULT_RECIPE = "unkad_plus"
PACKAGE = Path(__file__).resolve().parent
CONFIGS = PACKAGE / ".mim/configs" if (PACKAGE / ".mim/configs").is_dir() else PACKAGE.parent / "configs"


def recipes() -> list[str]:
    firsts = (path for path in CONFIGS.rglob("stage1_*.py") if path.parent.name != "format_1")
    return sorted(path.stem.removeprefix("stage1_") for path in firsts)


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in CONFIGS.rglob("*.py") if path.parent.name != "_base_"}


def find_config(name: str | Path) -> Path | None:
    """A config file by its path; or one of ours by its name, or by its path in the repository."""
    path = Path(name)
    if path.suffix == ".py" and len(path.parts) > 1 and path.is_file():
        return path.absolute()
    ours = shipped_configs().get(path.stem) if path.suffix in ("", ".py") else None
    return ours if ours and ours.parent.parts[len(ours.parts) - len(path.parts) :] == path.parts[:-1] else None


def stage_configs(recipe: str | Path) -> list[Path]:
    """The stages of a recipe, in order. It is one of ours by name, or a folder of `stageN_*.py` files."""
    if f"stage1_{recipe}" in shipped_configs():
        files = [path for name, path in shipped_configs().items() if re.fullmatch(rf"stage\d+_{recipe}", name)]
    elif os.path.isdir(recipe):
        files = sorted(Path(recipe).glob("stage*_*.py"))
    else:
        raise UserError(f'"{recipe}" is neither a recipe nor a folder of configs; {suggestion(str(recipe), recipes())}')
    stages: dict[int, Path] = {}
    for file in files:
        if match := re.match(r"stage(\d+)_", file.name):
            first = stages.setdefault(int(match[1]), file)
            only_answer([first, file], f"stage {match[1]}", "keep one recipe in a folder")
    if not stages:
        raise UserError(f"{recipe}: holds no config with a name such as stage1_mine.py")
    return [stages[number] for number in sorted(stages)]
