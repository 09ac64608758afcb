"""Saving a stage's progress, and carrying on from it."""

import copy
import time
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import Hook

from mmunkad.checkpoints.pth import load_pth, save_pth
from mmunkad.errors import UserError
from mmunkad.runtime.files import adopt, set_aside

PROGRESS = "progress.pth"


def trained_state(runner: Any) -> dict[str, Any]:
    """A checkpoint with the parts that this stage trains, as hooks such as `EMAHook` want it saved."""
    checkpoint = {"meta": {}, "state_dict": runner.detector.state_dict()}
    runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
    weights = {key: value for key, value in checkpoint["state_dict"].items() if key.startswith(runner.detector.trains)}
    return {key: value for key, value in checkpoint.items() if key != "meta"} | {"state_dict": weights}


def read_progress(folder: Path, training_key: str) -> dict[str, Any] | None:
    """What `ProgressHook` saved, if that was with the same settings and data."""
    path, progress = folder / PROGRESS, None
    if is_main_process() and path.is_file():
        try:
            if "training_key" in (progress := load_pth(path)):
                adopt(path)
        except UserError:
            set_aside(path, "is damaged, and the stage starts again")
    barrier()
    progress = progress or (load_pth(path) if path.is_file() else {})
    return progress if progress.get("training_key") == training_key else None


def restore_progress(runner: Any, progress: dict[str, Any]) -> None:
    checkpoint = progress | {"state_dict": runner.detector.state_dict() | progress["state_dict"]}
    runner.call_hook("after_load_checkpoint", checkpoint=checkpoint)
    runner.detector.load_state_dict(checkpoint["state_dict"])
    optimizer, fused = copy.deepcopy(progress["optimizer"]), runner.optim_wrapper.optimizer.defaults.get("fused")
    for group in optimizer["param_groups"]:  # it may have been saved by a PyTorch with other kernels
        group["fused"] = fused
    runner.optim_wrapper.load_state_dict(optimizer)
    for scheduler, state in zip(runner.param_schedulers or (), progress["schedulers"], strict=True):
        scheduler.load_state_dict(state)
    runner.logger.info(f"Resuming after step {progress['iter']}")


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
        if not all(value.isfinite().all() for value in (outputs["loss"], *(runner.model.parameters() if due else ()))):
            raise UserError(
                f"stage {runner.stage.number}: the loss is NaN or infinite at step {done}. Finished stages are kept. "
                "Lower the learning rate: --cfg-options optim_wrapper.optimizer.lr=..."
            )
        if due and is_main_process():
            progress = trained_state(runner) | {
                "training_key": runner.keys.training,
                "iter": done,
                "optimizer": runner.optim_wrapper.state_dict(),
                "schedulers": [scheduler.state_dict() for scheduler in runner.param_schedulers or ()],
            }
            save_pth(runner.stage.partial / PROGRESS, progress)
        if due:
            self.saved_at = time.monotonic()
