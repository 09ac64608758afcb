"""The runner of one stage. Configs name it in `runner_type`, so MMDetection's own tools use it too."""

import platform
import time
from typing import Any

import torch
from mmdet.registry import HOOKS, RUNNERS
from mmengine.config import Config
from mmengine.dist import barrier, is_main_process
from mmengine.model import is_model_wrapper

from mmunkad.checkpoints.model_file import CALIBRATED, ModelRecord, load_model, load_weights
from mmunkad.engine import loop_configs
from mmunkad.engine.configure import configure, for_mmengine
from mmunkad.engine.devices import DeviceRunner
from mmunkad.engine.hooks.labelling import label
from mmunkad.engine.hooks.progress import PROGRESS, read_progress, restore_progress, trained_state
from mmunkad.engine.keys import StageKeys
from mmunkad.engine.loader import ImageLoader
from mmunkad.engine.logs import QuietRunner
from mmunkad.engine.schedule import in_steps
from mmunkad.engine.stage import Stage
from mmunkad.engine.testing import load_tested_weights, write_metrics
from mmunkad.engine.weights import load_starting_weights, save_stage
from mmunkad.errors import UserError
from mmunkad.evaluation.metric import OpenSetMetric
from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.runtime.files import remove, remove_unfinished
from mmunkad.structures.records import Task


@RUNNERS.register_module()
class StageRunner(DeviceRunner, QuietRunner):
    """Trains the stage that its config declares, unless that is done, and closes it with its hooks."""

    progress: dict[str, Any] | None = None  # what a stopped run of this stage saved

    @classmethod
    def from_cfg(cls, cfg: Config, task: Task | None = None) -> "StageRunner":
        """`task` is the data that `cfg.data` names, if it has been read already."""
        stage = Stage(*configure(cfg, task))
        runner = super().from_cfg(for_mmengine(stage.cfg))
        runner.stage, runner.loader = stage, ImageLoader(runner.detector, stage.cfg)
        runner.closing_hooks = [HOOKS.build(hook) for hook in stage.cfg.stage.closing_hooks]
        for note in () if task else stage.task.notes:
            runner.logger.warning(note)
        return runner

    @property
    def detector(self) -> OpenSetFasterRCNN:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def train(self) -> OpenSetFasterRCNN:
        stage, path = self.stage, self.stage.run_dir.model(self.stage.number)
        if stage.cfg.load_from:
            raise UserError(
                "a stage starts from the one in `stage.starts_from`, and resumes by itself, so `load_from` is unused. "
                "To start from a stock Faster R-CNN, see docs/mmdetection.md"
            )
        with stage.run_dir.locked():
            self.keys = StageKeys(stage, self.closing_hooks)
            weights, record = load_model(path) if path.is_file() else ({}, None)
            if record is None or not self.keys.fit_training_of(record):
                self._close(self._learn())
            elif self._is_closed(record):
                load_weights(self.detector, weights, path)
                self.logger.info(f"Stage {stage.number} is already finished: {path}")
            else:
                self.logger.info(f"Stage {stage.number} is trained; only its closing pass has to run again")
                load_weights(self.detector, weights, path, CALIBRATED)
                self._close(dict(record.facts))
        return self.detector

    def _is_closed(self, record: ModelRecord) -> bool:
        files = [self.stage.folder / name for hook in self.closing_hooks for name in hook.files]
        same_role = record.final == self.stage.cfg.stage.final
        return same_role and self.keys.fit_closing_of(record) and all(file.is_file() for file in files)

    def _learn(self) -> dict[str, Any]:
        stage, model, images, started = self.stage, self.detector, self.stage.train_images, time.monotonic()
        parts = ", ".join(model.trains)
        self.logger.info(f"Stage {stage.number}: {parts}, {stage.steps} steps, {len(images.images)} images")
        if stage.warm_start:
            self.logger.info(f"Starting warm, from {stage.warm_start.path}")
        load_starting_weights(stage, model)
        facts = {"images": len(images.images), "steps": stage.steps, "precision": str(model.compute_dtype)}
        if stage.steps == 0:
            return facts
        if stage.stock:
            label(self.loader, images, stage.labels_folder, stage.cfg.stage.labelling)
        self.progress = read_progress(stage.partial, self.keys.training) if stage.cfg.resume else None
        facts["resumed_at"] = self.train_loop.iter  # building the loop fills the feature cache
        facts["seconds_preparing"], started = time.monotonic() - started, time.monotonic()
        super().train()
        model.load_state_dict(model.state_dict() | trained_state(self)["state_dict"])
        return facts | {"seconds_training": time.monotonic() - started}

    def _close(self, facts: dict[str, Any]) -> None:
        stage, started = self.stage, time.monotonic()
        for hook in self.closing_hooks:
            facts |= hook.close_stage(stage, self.loader)
        device = torch.cuda.get_device_name() if self.device.type == "cuda" else f"{platform.machine()} CPU"
        facts |= {"seconds_closing": time.monotonic() - started, "device": device, "threads": torch.get_num_threads()}
        if is_main_process():
            save_stage(stage, self.keys, self.detector, facts)
            if replaced := stage.run_dir.put_in_place(stage.number):
                self.logger.warning(f"The settings or the data have changed; the earlier results are now in {replaced}")
            remove(stage.folder / PROGRESS)
            remove_unfinished(stage.folder)
            self.logger.info(f"Stage {stage.number} is finished: {stage.run_dir.model(stage.number)}")
        barrier()

    @property
    def open_set_metrics(self) -> list[OpenSetMetric]:
        return [metric for metric in self.test_evaluator.metrics if isinstance(metric, OpenSetMetric)]

    def test(self) -> dict[str, float]:
        """Score the checkpoint in `load_from`, or else this stage's, and write `metrics.json` in the run directory."""
        metrics = self.open_set_metrics
        for metric in metrics:
            metric.thresholds = self.detector.roi_head.operating_point()
        figures = super().test()
        if is_main_process():
            results = [(key, result) for metric in metrics for key, result in metric.scored.items()]
            write_metrics(self.stage, self.tested, results)
            self.logger.info("".join(f"\n\n{result}" for _, result in results))
            self.logger.info(f"The figures and pictures are in {self.stage.run_dir.path}")
        return figures

    # MMEngine calls these. Each completes a config with what is known only once the data has been read.

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict):
            loop = loop | loop_configs.for_training(
                self.stage, self.loader, self.progress["iter"] if self.progress else 0
            )
        return super().build_train_loop(loop)

    def build_val_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict):
            loop = {"type": "ValLoop", **loop} | loop_configs.for_scoring(
                self.stage, self.loader, self.cfg.val_dataloader
            )
        return super().build_val_loop(loop)

    def build_test_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict):
            self.tested = load_tested_weights(self.stage, self.detector)
            loop = {"type": "TestLoop", **loop} | loop_configs.for_scoring(
                self.stage, self.loader, self.cfg.test_dataloader
            )
        return super().build_test_loop(loop)

    def build_param_scheduler(self, scheduler: Any) -> Any:
        schedulers = [scheduler] if isinstance(scheduler, dict) else scheduler
        return super().build_param_scheduler([in_steps(each, self.stage.steps) for each in schedulers])

    def load_or_resume(self) -> None:
        if self.progress:
            restore_progress(self, self.progress)
            self.progress = None
