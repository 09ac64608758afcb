"""Files for MMDetection's own tools. Nothing here imports torch until a model is read."""

from pathlib import Path

from mmunkad.cache.digests import digest, file_digests
from mmunkad.cache.folder import cache_root
from mmunkad.recipes import find_config
from mmunkad.runtime.files import write_text
from mmunkad.runtime.manifest import Manifest


def config_path(name: str | Path) -> str:
    """A config file: a stage's, by a name such as `stage2_unkad`, or a finished model's."""
    if config := find_config(name):
        return str(config)
    from mmunkad.checkpoints.model_file import config_text, read_record, stored_config
    from mmunkad.checkpoints.zoo import find_model

    model = find_model(name)
    text = config_text(stored_config(read_record(model), model))
    path = cache_root() / "models" / f"config_{digest(text)}.py"
    write_text(path, text)
    return str(path)


def checkpoint_path(name: str | Path) -> str:
    """A model's `.pth` file, with its class names, thresholds and trunk."""
    from mmunkad.checkpoints.model_file import load_model, save_model
    from mmunkad.checkpoints.zoo import find_model

    path = find_model(name)
    weights, record = load_model(path)  # MMDetection's tools would not notice damage
    if path.suffix == ".safetensors":
        path = cache_root() / "models" / f"{path.stem}_{digest(file_digests([path]), record.config)}.pth"
        if not Manifest(path.parent).is_unedited(path.name):
            save_model(path, weights, record)
    return str(path)
