"""The runner of one stage. Configs name it in `runner_type`, so MMDetection's own tools use it too."""

import copy
import json
import logging
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.dist import barrier, is_main_process
from mmengine.logging import MMLogger
from mmengine.model import is_model_wrapper

from mmunkad.cache.mosaics import with_mosaics
from mmunkad.datasets.dataset import all_test_images
from mmunkad.datasets.stored_boxes import StoredBoxes
from mmunkad.datasets.task import load_task
from mmunkad.engine.calibration import calibrate
from mmunkad.engine.checkpoints import FINAL, load_model, load_weights
from mmunkad.engine.distributed import AnyDeviceRunner
from mmunkad.engine.labelling import label
from mmunkad.engine.passes import Feeder
from mmunkad.engine.stage import Stage
from mmunkad.engine.stock import load_stock
from mmunkad.engine.training import PROGRESS, fused, in_steps, read_progress, step_count
from mmunkad.errors import UserError
from mmunkad.evaluation.metric import OpenSetMetric
from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.models.rules import ODINRule
from mmunkad.runtime.files import write_text
from mmunkad.structures.records import ImageSet, Task

CALIBRATED = ("roi_head.rules.", "roi_head.memory.")  # what a closing pass sets anew


@contextmanager
def exclusive(run_dir: Path) -> Iterator[None]:
    """Refuse a second run in one directory. The lock ends with its process, however that ends."""
    lock = FileLock(run_dir / ".lock")
    try:
        if is_main_process():
            lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"{run_dir}: another run is training here; wait for it, or give another --work-dir") from None
    try:
        barrier()
        yield
    finally:
        lock.release()


@RUNNERS.register_module()
class StageRunner(AnyDeviceRunner):
    """Takes the classes and the schedule from the data; skips, resumes or refuses a stage; ends it with its pass.

    The config's `work_dir` is the run directory. MMEngine's logs go to `logs/` in it.
    """

    @classmethod
    def from_cfg(cls, cfg: Config, task: Task | None = None) -> "StageRunner":
        """`task` is the data that `cfg.data` names, if it has been read already."""
        cfg = Config(copy.deepcopy(cfg)) if isinstance(cfg, dict) else copy.deepcopy(cfg)
        if cfg.data.path:  # the user's own data outranks the configs' default
            cfg.data.voc_coco = None
        task = task or load_task(**cfg.data)
        cfg.data.update({key: os.path.abspath(cfg.data[key]) for key in ("path", "voc_coco") if cfg.data[key]})
        cfg.model.roi_head.bbox_head.num_classes = task.train.num_known
        if "pretrained" in cfg.model.backbone and (cfg.stage.number > 1 or cfg.load_from):
            cfg.model.backbone.pretrained = False  # the checkpoint brings the trunk
        for loader in (cfg.train_dataloader, cfg.test_dataloader):
            loader.dataset.data = cfg.data
            for step in loader.dataset.pipeline:
                if step.type == "Resize" and "size" in cfg.model.backbone:
                    step.scale = (cfg.model.backbone.size,) * 2
        settings, run_dir = copy.deepcopy(cfg), Path(cfg.work_dir)
        cfg.work_dir = str(run_dir / "logs")
        cfg.experiment_name = f"stage{cfg.stage.number}_{time.time_ns()}"  # MMEngine shares state between equal names
        cfg.visualizer.name = cfg.experiment_name
        runner = super().from_cfg(cfg)
        runner.stage, runner.task = Stage(settings, task, run_dir), task
        runner.feeder = Feeder(runner.detector, settings)
        runner.logger.handlers[0].setLevel(runner.console_level)
        for note in task.notes:
            runner.logger.warning(note)
        return runner

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        """MMEngine's opening pages, on the environment and the config, go to the log file alone."""
        logger = super().build_logger(*args, **kwargs)
        self.console_level = logger.handlers[0].level
        logger.handlers[0].setLevel(max(logging.WARNING, self.console_level))
        return logger

    @property
    def detector(self) -> OpenSetFasterRCNN:
        return self.model.module if is_model_wrapper(self.model) else self.model

    @cached_property
    def train_images(self) -> ImageSet:
        return with_mosaics(self.task.train, **self.stage.cfg.mosaics)

    def train(self) -> OpenSetFasterRCNN:
        stage, cfg = self.stage, self.stage.cfg
        if cfg.load_from:
            raise UserError(
                "a stage starts from the one before, and resumes by itself, so `load_from` is not used. "
                "To start from a stock Faster R-CNN, see docs/mmdetection.md"
            )
        cfg.images_per_step = cfg.train_dataloader.batch_size * self.world_size
        cfg.train_cfg.max_iters = step_count(cfg.stage, len(self.train_images.images), cfg.images_per_step)
        with exclusive(stage.run_dir):
            finished, training_key = stage.finished(), stage.training_key
            if finished and finished[1].training_key == training_key:
                current = stage.is_current(finished[1])
                load_weights(self.detector, finished[0], stage.folder / FINAL, () if current else CALIBRATED)
                if current:
                    self.logger.info(f"Stage {stage.number} of 4 is already finished: {stage.folder / FINAL}")
                    return self.detector
                self.logger.info(f"Stage {stage.number} of 4 is trained; only its closing pass has to run again")
                facts = dict(finished[1].facts)
            else:
                facts = self._learn()
            self._close(facts)
        return self.detector

    def _load_starting_weights(self) -> None:
        stage, model = self.stage, self.detector
        if stage.stock:
            load_stock(model, stage.stock, self.task.train.known)
        elif stage.number == 1:
            super()._init_model_weights()
        else:
            path = stage.folder_of(stage.number - 1) / FINAL
            if stage.number == 2:
                model.roi_head.init_weights()
            try:
                load_weights(model, load_model(path)[0], path, ("roi_head.",) if stage.number == 2 else CALIBRATED)
            except UserError as error:
                raise stage.refusal(stage.number - 1, str(error)) from None

    def _init_model_weights(self) -> None:
        """`_load_starting_weights` has done it, since the feature cache needs the trunk before the loop is built."""

    def _learn(self) -> dict[str, Any]:
        stage, cfg, images, model = self.stage, self.stage.cfg, self.train_images, self.detector
        steps, started = cfg.train_cfg.max_iters, time.monotonic()
        self.logger.info(
            f"Stage {stage.number} of 4: {', '.join(model.trains)}, {steps} steps, {len(images.images)} images"
        )
        self._load_starting_weights()
        facts = {"images": len(images.images), "steps": steps, "precision": str(model.compute_dtype)}
        if steps == 0:
            return facts
        if stage.stock:
            label(self.feeder, images, stage.labels_folder, cfg.stage.labelling)
        self._progress = read_progress(stage.partial, stage.training_key)
        done = self._progress["iter"] if self._progress else 0
        stored = stage.labels_folder and StoredBoxes(stage.labels_folder, images, "roi_head" in model.trains)
        wanted = cfg.train_dataloader.dataset
        dataset = self.feeder.dataset(images, wanted.pipeline, stored=stored, learn_difficult=wanted.learn_difficult)
        facts["seconds_preparing"], started = time.monotonic() - started, time.monotonic()
        loader = self._train_dataloader
        loader.update(dataset=dataset, num_workers=self.feeder.workers(dataset, loader))
        loader["sampler"].update(start=done * cfg.images_per_step)
        self._train_loop.update(max_iters=steps)
        self.param_schedulers: Any = [in_steps(scheduler, steps) for scheduler in cfg.param_scheduler]
        self.optim_wrapper.optimizer = fused(self.optim_wrapper.optimizer)
        super().train()
        return facts | {"seconds_training": time.monotonic() - started, "resumed_at": done}

    def load_or_resume(self) -> None:
        if progress := self.__dict__.pop("_progress", None):
            self.detector.load_state_dict(progress["state_dict"], strict=False)
            self.optim_wrapper.load_state_dict(copy.deepcopy(progress["optimizer"]))
            for scheduler, state in zip(self.param_schedulers, progress["schedulers"], strict=True):
                scheduler.load_state_dict(state)
            self.train_loop._iter = progress["iter"]
            self.logger.info(f"Resuming after step {progress['iter']}")

    def _close(self, facts: dict[str, Any]) -> None:
        stage, started = self.stage, time.monotonic()
        if stage.runs_detector:
            facts |= calibrate(self.feeder, self.train_images, self.task.calibration)
        if stage.labelling:
            facts |= label(self.feeder, self.train_images, stage.partial, stage.labelling)
        device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{platform.machine()} CPU"
        facts |= {"seconds_closing": time.monotonic() - started, "device": device, "threads": torch.get_num_threads()}
        if is_main_process():
            if replaced := stage.finish(self.detector.state_dict(), facts):
                self.logger.warning(f"The settings or the data have changed; the earlier results are now in {replaced}")
            for leftover in (stage.folder / PROGRESS, *stage.folder.glob(".*.partial")):
                leftover.unlink(missing_ok=True)
            self.logger.info(f"Stage {stage.number} of 4 is finished: {stage.folder / FINAL}")
        barrier()

    def build_test_loop(self, loop: Any) -> Any:
        if not isinstance(loop, dict):
            return loop
        path, model = Path(self.stage.cfg.load_from or self.stage.folder / FINAL), self.detector
        weights, self.record = load_model(path)
        if self.record.stage == 1 or (self.record.stage == 2 and not model.has_frozen_trunk):
            why = "has not trained the box head" if self.record.stage == 1 else "moves the trunk under a frozen RPN"
            raise UserError(f"{path}: step {self.record.stage} {why}, so its detections mean nothing; test stage 4")
        if self.record.known != list(self.task.train.known):
            raise UserError(
                f"{path}: knows {', '.join(self.record.known)}, but the data's known classes are "
                f"{', '.join(self.task.train.known)}; give the --data and --known that it was trained with"
            )
        load_weights(model, weights, path)
        rule = model.roi_head.rule()
        score_thr, rule_thr = rule.operating_point(model.roi_head.test_cfg)
        dataset = self.feeder.dataset(all_test_images(self.task.tests), live=isinstance(rule, ODINRule))
        self._test_dataloader.update(dataset=dataset, num_workers=self.feeder.workers(dataset, self._test_dataloader))
        loop = super().build_test_loop(loop)
        self.open_set_metrics = [metric for metric in loop.evaluator.metrics if isinstance(metric, OpenSetMetric)]
        for metric in self.open_set_metrics:
            metric.image_sets, metric.thresholds = self.task.tests, {"score_thr": score_thr, "rule_thr": rule_thr}
        return loop

    def test(self) -> dict[str, float]:
        """Score the checkpoint in `load_from`, or else this stage's, and write `metrics.json` in the run directory."""
        figures = super().test()
        if is_main_process():
            results = [(key, result) for metric in self.open_set_metrics for key, result in metric.scored.items()]
            report = {
                "format": 1,
                "model_key": self.record.key,
                "rule": self.detector.roi_head.test_cfg.rule or "none",
                "results": [{"set": key, **result.as_dict()} for key, result in results],
            }
            write_text(self.stage.run_dir / "metrics.json", json.dumps(report, indent=1))
            self.logger.info("".join(f"\n\n{result}" for _, result in results))
            self.logger.info(f"The figures and pictures are in {self.stage.run_dir}")
        return figures
