"""One stage, as its config declares it: what it starts from, what it learns from, and what it trains."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import get_world_size

from mmunkad.cache.augmented import augmented_images
from mmunkad.cache.digests import digest, image_set_digest
from mmunkad.cache.mosaics import with_mosaics
from mmunkad.checkpoints.model_file import ModelRecord, read_record
from mmunkad.checkpoints.run_directory import RunDirectory
from mmunkad.engine.schedule import step_count
from mmunkad.engine.sizing import most_pixels
from mmunkad.engine.warm_start import WarmStart, classes_seen, find_warm_start
from mmunkad.errors import UserError
from mmunkad.structures.records import ImageSet, Task

HEADS = frozenset({"rpn_head", "roi_head"})


class Stage:
    def __init__(self, cfg: Config, task: Task) -> None:
        self.cfg, self.task, self.run_dir = cfg, task, RunDirectory(cfg.work_dir)
        self.number: int = cfg.stage.number
        self.folder, self.partial = self.run_dir.folder(self.number), self.run_dir.partial(self.number)
        self.stock = Path(cfg.stage.stock_checkpoint) if cfg.stage.stock_checkpoint else None

    @cached_property
    def train_images(self) -> ImageSet:
        """The data's own, then the mosaics and the augmented images that are made from them."""
        images = with_mosaics(self.task.train, **self.cfg.mosaics)
        if not (augmented := self.cfg.get("augmented")):
            return images
        made = augmented_images(self.task.train, augmented.count, most_pixels(self.cfg), augmented.flip)
        return replace(images, images=(*images.images, *made))

    @cached_property
    def warm_start(self) -> WarmStart | None:
        """Where the parts come from that no earlier stage has trained."""
        return None if self.inherited_heads == HEADS else find_warm_start(self.cfg, self.task)

    @property
    def classes_seen(self) -> list[str]:
        earlier = (record for record in (self.parent, self.warm_start and self.warm_start.record) if record)
        return sorted(set(self.task.train.known).union(*map(classes_seen, earlier)))

    @property
    def images_per_step(self) -> int:
        return self.cfg.train_dataloader.batch_size * get_world_size()

    @property
    def steps(self) -> int:
        return step_count(self.cfg.stage, len(self.train_images.images), self.images_per_step)

    @property
    def labels_folder(self) -> Path | None:
        """Where the pseudo-labels and proposals that this stage learns from lie. A stock model makes its own."""
        if self.stock:
            return self.partial / "from_stock"
        return self.run_dir.folder(self.cfg.stage.learns_from) if self.cfg.stage.learns_from else None

    @property
    def inherited_heads(self) -> frozenset[str]:
        """The heads that have been trained when this stage begins."""
        return HEADS if self.stock else frozenset(self.parent.trained_heads if self.parent else ())

    @property
    def trained_heads(self) -> frozenset[str]:
        return self.inherited_heads | HEADS.intersection(self.cfg.model.trains)

    @property
    def stale_heads(self) -> frozenset[str]:
        """The trained heads that, when this stage ends, have not been trained since their trunk last changed."""
        moves_trunk = not HEADS.issuperset(self.cfg.model.trains)
        stale = self.inherited_heads if moves_trunk else frozenset(self.parent.stale_heads if self.parent else ())
        return stale.difference(self.cfg.model.trains)

    @cached_property
    def data_key(self) -> str:
        return data_key(self.task, self.cfg)

    @cached_property
    def parent(self) -> ModelRecord | None:
        """The stage that this one starts from, once it is sure to belong to this model, these classes and this data."""
        number = self.cfg.stage.starts_from
        if not number or self.stock:
            return None
        if not (path := self.run_dir.model(number)).is_file():
            raise self.refusal(number, f"{path} is missing.")
        record = read_record(path)
        for mismatch, what in (
            (record.stage != number, f"stage {record.stage}"),
            (record.recipe != self.cfg.recipe.name, f"the recipe {record.recipe}"),
            (_trunk_of(json.loads(record.config)) != _trunk_of(self.cfg.to_dict()), "a model with another trunk"),
            (record.known != list(self.task.train.known), f"another class list ({', '.join(record.known)})"),
            (record.data_key != self.data_key, "other training data"),
        ):
            if mismatch:
                raise self.refusal(number, f"{path} belongs to {what}.")
        if outdated := self.run_dir.outdated_stage(record):
            raise self.refusal(outdated[0], f"{outdated[1]}.")
        return record

    def refusal(self, number: int, problem: str) -> UserError:
        """The error for an input from stage `number` that is missing or does not fit."""
        data, options = self.cfg.data, ["--work-dir", str(self.run_dir.path)]
        source = ["--data", data.path] if data.path else ["--voc-coco", data.voc_coco] if data.voc_coco else ["--demo"]
        options += source + (["--known", ",".join(data.known)] if data.known else [])
        command = shlex.join(["mim", "train", "mmunkad", f"stage{number}_{self.cfg.recipe.name}.py", *options])
        return UserError(f"{problem}\nStage {self.number} needs it. With the same settings, first run:\n  {command}")


def data_key(task: Task, config: Mapping[str, Any]) -> str:
    """Identifies what a model with this config learns from."""
    sized = [config["sizing"]["tiles"], config["augmented"]] if "sizing" in config else []
    return digest(image_set_digest(task.train), config.get("mosaics"), *sized)


def _trunk_of(config: dict[str, Any]) -> str:
    backbone = {key: value for key, value in config["model"]["backbone"].items() if key != "pretrained"}
    return digest(backbone, config["model"].get("neck"))
