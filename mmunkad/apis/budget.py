"""`--budget`: fitting a training to a number of minutes.

The size of the input and the number of augmented images are chosen first. Each stage's steps are chosen just before it
runs, from the time that is left, so a wrong estimate is made up for by the later stages. The choices are kept in the
run directory, since a stopped run can resume only with the same ones.
"""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import broadcast_object_list, get_world_size, is_main_process

from mmunkad.apis.stages import RunOptions, build_runner, load_config
from mmunkad.cache.digests import digest
from mmunkad.engine.schedule import step_count
from mmunkad.engine.timing import seconds_a_step, seconds_an_image
from mmunkad.errors import UserError
from mmunkad.runtime.files import write_text
from mmunkad.structures.records import Task, each_image_once

FORMAT = 1
PLAN = "budget.json"
IMAGE_SHARE = 0.55  # of the time, for the passes over the images; the rest is for training steps
LEAST_TILES, MOST_AUGMENTED = 0.25, 8  # the second is for each training image
LEAST_STEPS = 20
BOX_HEAD_COST = 2  # a step that trains the box head, over one that does not
STAGE_SECONDS, REPORT_SECONDS = 3, 5  # for building and saving a stage, and for the pictures and the report
_CHOSEN = ("stage.epochs", "stage.min_iters", "stage.max_iters", "sizing.tiles", "augmented.count")


def fit_sizes(affordable: float, tiles: float, images: int, train_images: int) -> tuple[float, int]:
    """The tiles an image, at most `tiles`, and the augmented images, that come to `affordable` tiles with `images`."""
    tiles = min(tiles, max(math.floor(4 * affordable / images) / 4, LEAST_TILES))
    return tiles, min(max(math.floor(affordable / tiles) - images, 0), MOST_AUGMENTED * train_images)


class Budget:
    """Gives each stage's settings in turn. `started` is the `time.time()` from which the minutes count."""

    def __init__(self, minutes: float, started: float, configs: Sequence[Path], options: RunOptions) -> None:
        if taken := [key for key in _CHOSEN if key in options.overrides()]:
            raise UserError(f"--budget chooses {taken[0]}; give one of the two")
        self.seconds, self.started, self.configs, self.options = 60 * minutes, started, configs, options
        runner = build_runner(configs[0], options, usual_recipe=True)
        self.task: Task = runner.stage.task
        self.path = runner.stage.run_dir.path / PLAN
        key = digest(minutes, runner.stage.data_key, runner.stage.cfg.model, len(configs))
        stored = self._read()
        self.plan = _shared(stored if stored.get("key") == key else {})
        self.plan = self.plan or _shared({"format": FORMAT, "key": key, "stages": [], **self._plan_images(runner)})

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path.read_bytes()))
        except (OSError, ValueError, TypeError):  # then there is no plan of ours to go on with
            return {}

    def _plan_images(self, runner: Any) -> dict[str, Any]:
        cfg, (trunk, heads) = runner.stage.cfg, (seconds / get_world_size() for seconds in seconds_an_image(runner))
        train = round(len(self.task.train.images) * (1 + cfg.mosaics.share))
        images, settings = train + self._scored_images, {}
        if "sizing" in cfg:
            affordable = IMAGE_SHARE * self.seconds / (trunk + heads) * cfg.sizing.tiles
            tiles, count = fit_sizes(affordable, cfg.sizing.tiles, images, len(self.task.train.images))
            settings = {"sizing.tiles": tiles, "augmented.count": count, "mosaics.share": cfg.mosaics.share}
            trunk *= tiles / cfg.sizing.tiles
            runner.logger.info(f"The budget allows {tiles} tiles an image, and {count} augmented images")
        if (least := images * (trunk + heads) + self._overhead(0)) > self.seconds:
            raise UserError(
                f"--budget is too short: one pass over the {images} images takes about {least / 60:.1f} minutes here; "
                f"give at least {math.ceil(least / 60 / IMAGE_SHARE)}"
            )
        live = not (cfg.feature_cache and cfg.model.fast and "size" in cfg.model.backbone)
        return {"settings": settings, "first_pass": trunk + heads, "later_pass": heads + trunk * live}

    @property
    def _scored_images(self) -> int:
        return len(self.task.calibration.images) + len(each_image_once(self.task.tests).images)

    def _overhead(self, index: int) -> float:
        return STAGE_SECONDS * (len(self.configs) - index) + REPORT_SECONDS

    def settings(self, index: int) -> dict[str, Any]:
        """For the stage at `index` in the recipe. The earlier ones must be finished."""
        stages = self.plan["stages"]
        if index == len(stages):
            stages.append(_shared(self._plan_stage(index)))
            if is_main_process():
                write_text(self.path, json.dumps(self.plan, indent=1))
        elif index == len(stages) - 1:  # a resumed run: the time of the earlier ones counts too
            self.started = min(self.started, time.time() - stages[index]["starts_at"])
        return self.plan["settings"] | dict.fromkeys(("stage.min_iters", "stage.max_iters"), stages[index]["steps"])

    def _plan_stage(self, index: int) -> dict[str, float]:
        runner = build_runner(self.configs[index], self.options, self.task, usual_recipe=True, **self.plan["settings"])
        step, images = seconds_a_step(runner), len(runner.stage.train_images.images)
        later = [load_config(config, self.options) for config in self.configs[index:]]
        shares = [
            step_count(cfg.stage, images, runner.stage.images_per_step)
            * (BOX_HEAD_COST if "roi_head" in cfg.model.trains else 1)
            for cfg in later
        ]
        labellings = sum(hook.type == "PseudoLabelHook" for cfg in later for hook in cfg.stage.closing_hooks)
        passes = labellings * images * self.plan["later_pass"] + self._scored_images * self.plan["first_pass"]
        spent = time.time() - self.started
        left = self.seconds - spent - passes - self._overhead(index)
        runner.logger.info(f"{max(self.seconds - spent, 0) / 60:.1f} minutes of the budget are left")
        return {"starts_at": spent, "steps": max(round(left * shares[0] / max(sum(shares), 1) / step), LEAST_STEPS)}


def _shared(value: dict[str, Any]) -> dict[str, Any]:
    """The first process's value, in every process."""
    broadcast_object_list(values := [value])
    return values[0]
