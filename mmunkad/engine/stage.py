"""A stage's place in a run directory: what it needs, and whether it is already done.

    <run>/stageN/           finished: final.pth, config.py and, after labelling, proposals and pseudo-labels
    <run>/stageN.partial/   in progress; it becomes stageN by one rename
    <run>/replaced/         finished stages that a run with other settings or data has replaced

Two digests tell current results from stale ones. The training key covers all that shapes the weights: settings, data
and the stage before. The key adds the settings of the closing pass, so that changing those alone trains nothing.
"""

import copy
import json
import shlex
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from torch import Tensor

from mmunkad.cache.digests import digest, file_digests, image_set_digest
from mmunkad.datasets.stored_boxes import PROPOSALS, PSEUDO_LABELS
from mmunkad.engine.checkpoints import FINAL, Record, config_text, load_model, save_model, stored_config
from mmunkad.errors import UserError
from mmunkad.runtime.files import write_text
from mmunkad.structures.records import Task

UNTRAINED = ("rules", "memory", "second_look")  # settings of the RoI head that no training step reads


class Stage:
    def __init__(self, cfg: Config, task: Task, run_dir: Path) -> None:
        self.cfg, self.task, self.run_dir = cfg, task, run_dir
        self.number: int = cfg.stage.number
        self.folder = self.folder_of(self.number)
        self.partial = self.folder.with_suffix(".partial")
        self.stock = Path(cfg.stage.stock_checkpoint) if cfg.stage.stock_checkpoint else None

    def folder_of(self, number: int) -> Path:
        return self.run_dir / f"stage{number}"

    @property
    def labels_folder(self) -> Path | None:
        """Where the pseudo-labels and proposals that this stage learns from lie."""
        if self.stock:
            return self.partial / "from_stock"
        return None if self.number == 1 else self.folder_of(3 if self.number == 4 else 1)

    @property
    def labelling(self) -> dict[str, Any] | None:
        """The settings of the labelling pass, if this stage ends with one. Step 1 has no detector to label with."""
        settings = self.cfg.stage.labelling.to_dict()
        return {1: settings | {"by_detector": None}, 3: settings}.get(self.number)

    @property
    def runs_detector(self) -> bool:
        """Whether the closing pass needs the whole detector, calibrated."""
        return self.number == 4 or bool(self.labelling and self.labelling["by_detector"])

    def refusal(self, number: int, problem: str) -> UserError:
        data, options = self.cfg.data, ["--work-dir", str(self.run_dir)]
        source = ["--data", data.path] if data.path else ["--voc-coco", data.voc_coco] if data.voc_coco else ["--demo"]
        options += source + (["--known", ",".join(data.known)] if data.known else [])
        command = shlex.join(
            ["mim", "train", "mmunkad", f"stage{number}_{self.cfg.recipe.name}.py", *map(str, options)]
        )
        return UserError(f"{problem}\nStage {self.number} needs it. With the same settings, first run:\n  {command}")

    @cached_property
    def data_key(self) -> str:
        return data_key(self.task, self.cfg)

    @cached_property
    def parent(self) -> Record | None:
        """The stage before, once it is sure to belong to this model, these classes and this data."""
        if self.number == 1 or self.stock:
            return None
        number = self.number - 1
        path = self.folder_of(number) / FINAL
        if not path.is_file():
            raise self.refusal(number, f"{path} is missing.")
        record = load_model(path)[1]
        theirs, ours = (trunk_of(config) for config in (json.loads(record.config), self.cfg.to_dict()))
        for mismatch, what in (
            (record.stage != number, f"stage {record.stage}"),
            (record.recipe != self.cfg.recipe.name, f"the recipe {record.recipe}"),
            (theirs != ours, "a model with another trunk"),
            (record.known != list(self.task.train.known), f"another class list ({', '.join(record.known)})"),
            (record.data_key != self.data_key, "other training data"),
        ):
            if mismatch:
                raise self.refusal(number, f"{path} belongs to {what}.")
        later = record
        while later.parent_key and (path := self.folder_of(later.stage - 1) / FINAL).is_file():
            earlier = load_model(path)[1]
            if earlier.key != later.parent_key:
                raise self.refusal(later.stage, f"{self.folder_of(later.stage) / FINAL} does not follow from {path}.")
            later = earlier
        return record

    def _input_digests(self) -> list[str]:
        if self.stock:
            return file_digests([self.stock])
        if self.labels_folder is None:
            return []
        for name in (PROPOSALS, PSEUDO_LABELS):
            if not (self.labels_folder / name).is_file():
                raise self.refusal(3 if self.number == 4 else 1, f"{self.labels_folder / name} is missing.")
        return file_digests([self.labels_folder / PSEUDO_LABELS])

    @cached_property
    def training_key(self) -> str:
        cfg = self.cfg.to_dict()
        model, loader = cfg["model"], cfg["train_dataloader"]
        del model["test_cfg"], loader["dataset"]["data"]
        model["roi_head"] = {key: value for key, value in model["roi_head"].items() if key not in UNTRAINED}
        if self.number == 1:
            del model["roi_head"], model["train_cfg"]["rcnn"]
        settings = [
            cfg[key] for key in ("train_cfg", "optim_wrapper", "param_scheduler", "auto_scale_lr", "randomness")
        ]
        settings += [model, loader["batch_size"], loader["dataset"], cfg["recipe"], cfg["images_per_step"]]
        return digest(settings, self.data_key, self.parent and self.parent.key, self._input_digests())

    @cached_property
    def key(self) -> str:
        cfg = self.cfg.to_dict()
        tests, pipeline = cfg["model"]["test_cfg"], cfg["test_dataloader"]["dataset"]["pipeline"]
        closing = [self.labelling, tests["rpn"], pipeline] if self.labelling else []
        if self.runs_detector:
            closing += [tests, pipeline, image_set_digest(self.task.calibration)]
            closing += [cfg["model"]["roi_head"].get(key) for key in UNTRAINED]
        return digest(self.training_key, closing)

    def finished(self) -> tuple[dict[str, Tensor], Record] | None:
        """What the stage's folder holds now, whatever settings it came from."""
        return load_model(self.folder / FINAL) if (self.folder / FINAL).is_file() else None

    def is_current(self, record: Record) -> bool:
        needed = (PROPOSALS, PSEUDO_LABELS) if self.labelling else ()
        return record.key == self.key and all((self.folder / name).is_file() for name in needed)

    def finish(self, weights: dict[str, Tensor], facts: dict[str, Any]) -> Path | None:
        """Write the model, and put the stage in place. Returns where its earlier results went, if it had any."""
        config = copy.deepcopy(self.cfg.to_dict())
        if "pretrained" in config["model"]["backbone"]:
            config["model"]["backbone"]["pretrained"] = False
        record = Record(
            recipe=self.cfg.recipe.name,
            stage=self.number,
            known=list(self.task.train.known),
            data_key=self.data_key,
            parent_key=self.parent.key if self.parent else None,
            training_key=self.training_key,
            key=self.key,
            config=json.dumps(config, default=str),
            facts=facts,
        )
        save_model(self.partial / FINAL, weights, record)
        imports = {"custom_imports": config["custom_imports"]}
        write_text(self.partial / "config.py", config_text(stored_config(record, self.folder / FINAL) | imports))
        replaced = None
        if self.folder.exists():
            replaced = self.run_dir / "replaced" / f"{self.folder.name}-{time.time_ns()}"
            replaced.parent.mkdir(exist_ok=True)
            self.folder.rename(replaced)
        self.partial.rename(self.folder)
        return replaced


def data_key(task: Task, config: Mapping[str, Any]) -> str:
    """Identifies what a model with this config learns from."""
    return digest(image_set_digest(task.train), config.get("mosaics"))


def trunk_of(config: dict[str, Any]) -> str:
    backbone = {key: value for key, value in config["model"]["backbone"].items() if key != "pretrained"}
    return digest(backbone, config["model"].get("neck"))
