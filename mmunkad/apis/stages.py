"""Training or testing one stage, from the options that every training command shares."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmunkad.apis.custom import import_custom
from mmunkad.apis.paths import config_path
from mmunkad.datasets.classes import parse_known
from mmunkad.errors import UserError
from mmunkad.structures.records import Task

SHIPPED_BENCHMARK = "data"  # where our configs look for the benchmark


@dataclass(frozen=True)
class RunOptions:
    """The options of `mmunkad train`. `cfg_options` is a mapping, or a list of `KEY=VALUE` texts."""

    data: str | Path | None = None
    voc_coco: str | Path | None = None
    demo: bool = False  # where nothing names the data, use the built-in set
    known: str | Sequence[str] | None = None
    work_dir: str | Path | None = None
    gpus: int = 1
    device: str | None = None
    cfg_options: Mapping[str, Any] | Sequence[str] = field(default_factory=dict)
    launcher: str = "none"
    hide: str | Sequence[str] | None = None
    start_from: str | Path | None = None  # --from

    def overrides(self) -> dict[str, Any]:
        """All the options as settings of a config."""
        overrides = dict(self.cfg_options) if isinstance(self.cfg_options, Mapping) else _parsed(self.cfg_options)
        for option, key, value in (
            ("--data", "data.path", self.data and str(self.data)),
            ("--voc-coco", "data.voc_coco", self.voc_coco and str(self.voc_coco)),
            ("--known", "data.known", _names(self.known, "--known")),
            ("--hide", "data.hide", _names(self.hide, "--hide")),
            ("--from", "warm_start", self.start_from and str(self.start_from)),
            ("--work-dir", "work_dir", self.work_dir and str(self.work_dir)),
            ("--device", "device", self.device),
            ("--launcher", "launcher", self.launcher),
        ):
            if value == "":
                raise UserError(f"{option} is empty; give it a value, or leave it out")
            if value is not None and overrides.setdefault(key, value) != value:
                raise UserError(f"{option} is {value}, and --cfg-options {key} is {overrides[key]}; give one of them")
        if overrides.get("data.voc_coco") and overrides.setdefault("data.path", None):
            raise UserError("--voc-coco and --data each name the data to train on; give one of them")
        return overrides


def _names(classes: str | Sequence[str] | None, option: str) -> list[str] | None:
    return None if classes is None else list(parse_known(classes, option) if isinstance(classes, str) else classes)


def _parsed(texts: Sequence[str]) -> dict[str, Any]:
    from mmengine.config import DictAction

    settings: dict[str, Any] = {}
    for text in [texts] if isinstance(texts, str) else texts:
        try:
            DictAction([], "settings")(None, parsed := argparse.Namespace(), [text])
        except (AssertionError, ValueError) as error:
            raise UserError(f'--cfg-options: "{text}" is not of the form KEY=VALUE') from error
        settings |= parsed.settings
    return settings


def load_config(config: str | Path, options: RunOptions, **settings: Any) -> Any:
    """`config` is a file, or the name of one of ours. `settings` come last, after the options."""
    import_custom(())
    from mmengine.config import Config

    from mmunkad.engine.settings import check_top_level

    path = config if Path(config).is_file() else config_path(config)
    try:
        cfg = Config.fromfile(str(path))
    except Exception as error:  # a config is a program, and may fail in any way
        raise UserError(f"{path}: {type(error).__name__}: {error}") from error
    if "stage" not in cfg:
        raise UserError(f"{path}: is not the config of a stage; inherit one of ours, as docs/mmdetection.md shows")
    if options.demo and cfg.data.voc_coco == SHIPPED_BENCHMARK:
        cfg.data.voc_coco = None
    for key, value in (options.overrides() | settings).items():
        check_top_level(key.partition(".")[0])
        try:
            cfg.merge_from_dict({key: value})
        except (KeyError, TypeError) as error:
            raise UserError(f"{key}: no such setting ({error.args[0]})") from error
    return cfg


def build_runner(
    config: str | Path, options: RunOptions, task: Task | None = None, usual_recipe: bool = False, **settings: Any
) -> Any:
    """`task` is the data, if an earlier stage has read it. `usual_recipe` is today's even in an older run's folder."""
    cfg = load_config(config, options, **settings)
    from mmdet.registry import RUNNERS

    from mmunkad.apis.older_recipe import TODAYS_SETTINGS, older_config

    asks_for_todays = any(key.partition(".")[0] in TODAYS_SETTINGS for key in options.overrides())
    older = None if usual_recipe or asks_for_todays else older_config(cfg, task)
    runner = RUNNERS.get(cfg.runner_type).from_cfg(load_config(older, options, **settings) if older else cfg, task)
    if older and not (task or cfg.load_from):
        runner.logger.warning("This run keeps release 0.1.0's settings. For today's recipe, give another --work-dir.")
    return runner


def train_stage(options: RunOptions, config: str | Path, **settings: Any) -> None:
    build_runner(config, options, **settings).train()


def score_stage(
    options: RunOptions, config: str | Path, out: str | None, show_dir: str | None, **settings: Any
) -> None:
    """`out` is a file for all predictions, and `show_dir` a folder for a picture of every image."""
    cfg = load_config(config, options, **settings)
    from mmunkad.checkpoints.run_directory import RunDirectory
    from mmunkad.engine.sizing import stored_tiles

    own = RunDirectory(cfg.work_dir).model(cfg.stage.number)
    if "sizing" in cfg and cfg.sizing.get("tiles") is None and not cfg.load_from and own.is_file():
        settings |= {"sizing.tiles": tiles} if (tiles := stored_tiles(own)) else {}
    if out:
        evaluators = [cfg.test_evaluator] if isinstance(cfg.test_evaluator, dict) else cfg.test_evaluator
        settings["test_evaluator"] = [*evaluators, {"type": "SavePredictions", "out_file_path": out}]
    if show_dir:
        settings["custom_hooks"] = [*cfg.custom_hooks, {"type": "PicturesHook", "count": None, "folder": show_dir}]
    score_and_report(build_runner(config, options, **settings))


def score_and_report(runner: Any) -> None:
    """The benchmark's several sets get no such report; `mmunkad compare` makes theirs."""
    from mmunkad.report.report import write_report

    runner.test()
    for metric in runner.open_set_metrics[:1]:
        if "test" in metric.detections:  # only in the first process
            images, detections = metric.detections["test"]
            runner.logger.info(f"\n\n{write_report(images, detections, runner.stage.run_dir.path)}")
