"""A stage's number of steps, and the optimiser and learning rates that follow from it."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from mmengine.utils import digit_version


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
