"""The training loop's schedule, and stopping and resuming it."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS, LOOPS
from mmengine.dist import get_rank, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop
from mmengine.utils import digit_version

from mmunkad.engine.checkpoints import save_pth
from mmunkad.engine.safe_loading import load_pth
from mmunkad.errors import UserError

PROGRESS = "progress.pth"


def step_count(stage: Mapping[str, Any], images: int, images_per_step: int) -> int:
    """`epochs` over the data, but at least `min_iters` steps, and at most `max_iters`."""
    steps = max(math.ceil(stage["epochs"] * images / images_per_step), stage["min_iters"])
    return steps if stage["max_iters"] is None else min(steps, stage["max_iters"])


def in_steps(scheduler: Mapping[str, Any], steps: int) -> dict[str, Any]:
    """A scheduler's config, with each float in `begin`, `end` and `milestones` read as a share of all steps."""

    def step(point: float) -> int:
        return round(point * steps) if isinstance(point, float) else point

    begin = step(scheduler.get("begin", 0))
    resolved = {"by_epoch": False, **scheduler, "begin": begin, "end": max(step(scheduler.get("end", 1.0)), begin + 2)}
    if "milestones" in scheduler:
        resolved["milestones"] = [step(point) for point in scheduler["milestones"]]
    return resolved


def fused(optimizer: Mapping[str, Any]) -> dict[str, Any]:
    """An optimiser's config, asking for PyTorch's one-pass update where there is one."""
    has_one = optimizer["type"] in ("SGD", "AdamW") and digit_version(torch.__version__) >= digit_version("2.4")
    return ({"fused": True} if has_one and not optimizer.get("foreach") else {}) | dict(optimizer)


@LOOPS.register_module()
class ResumableLoop(IterBasedTrainLoop):
    """Leaves it to `ResumableSampler` to skip what is done, and seeds each step, so that resuming changes nothing."""

    def run(self) -> torch.nn.Module:
        self.runner.call_hook("before_train")
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        while self._iter < self._max_iters:
            seed = np.random.SeedSequence([self.runner.seed, get_rank(), self._iter]).generate_state(1)[0]
            np.random.seed(seed)
            torch.default_generator.manual_seed(int(seed))
            if torch.cuda.is_initialized():
                torch.cuda.manual_seed(int(seed))
            self.run_iter(next(self.dataloader_iterator))
        self.runner.call_hook("after_train_epoch")
        self.runner.call_hook("after_train")
        return self.runner.model


def read_progress(folder: Path, training_key: str) -> dict[str, Any] | None:
    progress = load_pth(folder / PROGRESS) if (folder / PROGRESS).is_file() else None
    return progress if progress and progress["training_key"] == training_key else None


@HOOKS.register_module()
class ProgressHook(Hook):
    """Saves what is needed to resume every `seconds`, and at the end. Stops at a NaN loss, before saving it."""

    priority = "VERY_LOW"

    def __init__(self, seconds: float = 30) -> None:
        self.seconds = seconds
        self.saved_at = time.monotonic()

    def before_train(self, runner: Any) -> None:
        self.saved_at = time.monotonic()

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        done = runner.iter + 1
        due = done == runner.max_iters or time.monotonic() - self.saved_at >= self.seconds
        model = runner.detector
        if not all(value.isfinite().all() for value in (outputs["loss"], *(model.parameters() if due else ()))):
            raise UserError(
                f"stage {runner.stage.number}: the loss is NaN or infinite at step {done}. Finished stages are kept. "
                "Lower the learning rate: --cfg-options optim_wrapper.optimizer.lr=..."
            )
        if due and is_main_process():
            progress = {
                "training_key": runner.stage.training_key,
                "iter": done,
                "state_dict": {key: value for key, value in model.state_dict().items() if key.startswith(model.trains)},
                "optimizer": runner.optim_wrapper.state_dict(),
                "schedulers": [scheduler.state_dict() for scheduler in runner.param_schedulers],
            }
            save_pth(runner.stage.partial / PROGRESS, progress)
        if due:
            self.saved_at = time.monotonic()
