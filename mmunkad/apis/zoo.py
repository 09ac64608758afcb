"""Finding configs and models by name. Nothing here imports torch until a model is read."""

import difflib
import hashlib
from pathlib import Path

from mmunkad.errors import UserError
from mmunkad.files import cache_root, write_text

DEFAULT_RECIPE = "unkad_dinov2"
PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = PACKAGE / ".mim/configs" if (PACKAGE / ".mim/configs").is_dir() else PACKAGE.parent / "configs"


def recipes() -> list[str]:
    return sorted(path.stem.removeprefix("stage1_") for path in CONFIGS.rglob("stage1_*.py"))


def config_path(name: str | Path) -> str:
    configs = {path.stem: path for path in CONFIGS.rglob("*.py")}
    return str(configs[Path(name).stem])
