"""Short trials that measure how fast a stage runs on this machine. They leave the runner's model unfit for training."""

import itertools
import json
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from mmengine.dataset import pseudo_collate

from mmunkad.checkpoints.model_file import read_record
from mmunkad.engine import loop_configs
from mmunkad.engine.runner import StageRunner
from mmunkad.engine.weights import load_starting_weights
from mmunkad.models.detector import Batch

TRIAL_IMAGES, TRIAL_STEPS = 6, 20
UPDATE = 1.1  # a whole step, over its forward and backward passes


def seconds_an_image(runner: StageRunner) -> tuple[float, float]:
    """For reading an image and running the trunk, and for running the heads."""
    model, images = runner.detector.eval(), runner.stage.task.train
    dataset, results = runner.loader.dataset(images, as_pixels=True), list[tuple[Any, Batch]]()

    def run_trunk(index: int) -> None:
        batch = model.prepare(pseudo_collate([dataset[index]]))
        results.append((model.extract_feat(batch.inputs), batch))

    with torch.no_grad():
        trunk = _seconds_each(run_trunk, (index % len(dataset) for index in range(TRIAL_IMAGES)))
        return trunk, _seconds_each(lambda result: model.heads(result[0], result[1].sizes), results)


def seconds_a_step(runner: StageRunner) -> float:
    """From an earlier stage that trained the same parts, or else by a trial, which fills the feature cache first."""
    model, stage = runner.detector, runner.stage
    for number in range(1, stage.number):
        if (path := stage.run_dir.model(number)).is_file():
            record = read_record(path)
            steps = record.facts["steps"] - record.facts.get("resumed_at", 0)
            if steps > TRIAL_STEPS and json.loads(record.config)["model"]["trains"] == list(model.trains):
                return record.facts["seconds_training"] / steps
    load_starting_weights(runner.stage, model)
    batches = iter(runner.build_dataloader(loop_configs.for_training(runner.stage, runner.loader, 0)["dataloader"]))

    def step(_: int) -> None:
        data = model.train().data_preprocessor(next(batches), True)
        model.parse_losses(model.loss(data["inputs"], data["data_samples"]))[0].backward()

    return UPDATE * _seconds_each(step, range(TRIAL_STEPS))


def _seconds_each(work: Callable[[Any], Any], items: Iterable[Any]) -> float:
    """The first half of the items only warms up."""
    times = [time.monotonic()]
    for item in items:
        work(item)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.monotonic())
    return statistics.median(after - before for before, after in itertools.pairwise(times[len(times) // 2 :]))
