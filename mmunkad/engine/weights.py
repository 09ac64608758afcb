"""The weights that a stage starts from, and the model that it leaves."""

import copy
import json
from typing import Any

from mmunkad.checkpoints.model_file import (
    CALIBRATED,
    ModelRecord,
    config_text,
    load_model,
    load_weights,
    save_model,
    stored_config,
)
from mmunkad.checkpoints.run_directory import FINAL
from mmunkad.checkpoints.stock import load_stock
from mmunkad.engine.keys import StageKeys
from mmunkad.engine.stage import HEADS, Stage
from mmunkad.errors import UserError
from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.runtime.files import write_text


def load_starting_weights(stage: Stage, model: OpenSetFasterRCNN) -> None:
    """From a stock checkpoint, from the stage in `stage.starts_from`, or else from the pretrained trunk alone.

    What no earlier stage has trained then comes from the warm start, if there is one.
    """
    if stage.stock:
        load_stock(model, stage.stock, stage.task.train.known)
    elif stage.parent:
        path, new_heads = stage.run_dir.model(stage.parent.stage), sorted(HEADS - stage.inherited_heads)
        for head in new_heads:
            getattr(model, head).init_weights()
        try:
            load_weights(model, load_model(path)[0], path, (*CALIBRATED, *(f"{head}." for head in new_heads)))
        except UserError as error:
            raise stage.refusal(stage.parent.stage, str(error)) from None
    else:
        model.init_weights()
    if stage.warm_start:
        parts = HEADS - stage.inherited_heads if stage.parent else {"backbone", "neck", *HEADS}
        stage.warm_start.load_into(model, parts, stage.task.train.known)
    model.is_init = True


def save_stage(stage: Stage, keys: StageKeys, model: OpenSetFasterRCNN, facts: dict[str, Any]) -> None:
    """Write the model and its config into `stage.partial`."""
    config = copy.deepcopy(stage.cfg.to_dict()) | {"device": None, "launcher": "none"}  # it may run anywhere
    if "pretrained" in config["model"]["backbone"]:
        config["model"]["backbone"]["pretrained"] = False
    record = ModelRecord(
        recipe=stage.cfg.recipe.name,
        stage=stage.number,
        known=list(stage.task.train.known),
        data_key=stage.data_key,
        parent_stage=stage.parent.stage if stage.parent else None,
        parent_key=stage.parent.key if stage.parent else None,
        training_key=keys.training,
        key=keys.whole,
        trained_heads=sorted(stage.trained_heads),
        stale_heads=sorted(stage.stale_heads),
        final=stage.cfg.stage.final,
        config=json.dumps(config, default=str),
        facts=facts | {"classes_seen": stage.classes_seen},
    )
    save_model(stage.partial / FINAL, model.state_dict(), record)
    imports = {"custom_imports": config["custom_imports"]}
    write_text(stage.partial / "config.py", config_text(stored_config(record, stage.folder / FINAL) | imports))
