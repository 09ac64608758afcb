"""Runs and models of release 0.1.0's `unkad_plus`, whose settings differ from today's, keep their own."""

import json
from pathlib import Path
from typing import Any

from mmunkad.checkpoints.model_file import read_record
from mmunkad.checkpoints.run_directory import RunDirectory
from mmunkad.checkpoints.zoo import find_model
from mmunkad.engine.configure import configure
from mmunkad.engine.stage import data_key
from mmunkad.recipes import shipped_configs
from mmunkad.structures.records import Task

TODAYS_SETTINGS = ("sizing", "by_data_size", "augmented", "closer_look", "warm_start")  # the older recipe has none


def older_config(cfg: Any, task: Task | None) -> Path | None:
    """The config to use in place of `cfg`, if that is a shipped one, and tests or carries on an older training.

    A training with other data is a new one, and gets today's recipe.
    """
    configs, given = shipped_configs(), Path(cfg.filename)
    older = configs.get(f"{given.stem}_format_1")
    if older is None or not given.samefile(configs[given.stem]):
        return None
    model = find_model(cfg.load_from) if cfg.load_from else RunDirectory(cfg.work_dir).model(1)
    if not model.is_file():
        return None
    record = read_record(model)
    stored = json.loads(record.config)
    if record.recipe != cfg.recipe.name or "sizing" in stored:
        return None
    if cfg.load_from:
        return older
    task = task or configure(cfg)[1]
    return older if data_key(task, stored) == record.data_key else None
