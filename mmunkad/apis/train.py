"""`mmunkad.train`: every stage of a recipe, and then a test."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmunkad.apis.custom import import_custom
from mmunkad.apis.processes import run_in_processes
from mmunkad.apis.stages import RunOptions, build_runner, load_config, score_and_report
from mmunkad.errors import UserError
from mmunkad.recipes import DEFAULT_RECIPE, stage_configs

if TYPE_CHECKING:
    from mmunkad.apis.detector import OpenSetDetector


@dataclass(frozen=True)
class Run:
    """A finished training."""

    work_dir: Path
    results: dict[str, dict[str, Any]]  # each test set's figures, as in `metrics.json`

    @property
    def metrics(self) -> dict[str, Any]:
        """The figures on the test split. For the benchmark, as in the paper: mAP on VOC07 test, and the rest on WR1."""
        main = self.results.get("wr1") or next(iter(self.results.values()))
        closed = self.results.get("closed", {})
        return main | {name: value for name, value in closed.items() if name == "mAP" or name.startswith("AP/")}

    def detector(self, **options: Any) -> "OpenSetDetector":
        """The trained model. `options` are those of `OpenSetDetector`."""
        from mmunkad.apis.detector import OpenSetDetector

        return OpenSetDetector(self.work_dir, **options)


def train(
    data: str | Path | None = None,
    work_dir: str | Path | None = None,
    *,
    recipe: str | Path = DEFAULT_RECIPE,
    voc_coco: str | Path | None = None,
    known: str | Sequence[str] | None = None,
    hide: str | Sequence[str] | None = None,
    start_from: str | Path | None = None,
    budget: float | None = None,
    gpus: int = 1,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | Sequence[str] = (),
    launcher: str = "none",
) -> Run:
    """Train and score a model. The arguments are the options of `mmunkad train`; no data means the built-in set.

    `start_from` is `--from`. Finished stages are skipped, and a stopped one is resumed. A problem that the user can
    fix raises `UserError`.
    """
    options = RunOptions(data, voc_coco, True, known, work_dir, gpus, device, cfg_options, launcher, hide, start_from)
    configs, started = stage_configs(recipe), time.time()
    if budget is not None and not 0 < budget < math.inf:
        raise UserError(f"--budget is {budget}; give a number of minutes above 0")
    try:
        folder = _check_recipe(configs, options)
        run_in_processes(partial(_train_and_test, configs, budget, started), options)
        from mmengine.dist import barrier

        from mmunkad.checkpoints.run_directory import METRICS

        barrier()  # under a launcher, the first process writes the file
        results = json.loads((folder / METRICS).read_bytes())["results"]
    except OSError as error:
        raise UserError(str(error)) from error
    return Run(folder, {result["set"]: result for result in results})


def _check_recipe(configs: Sequence[Path], options: RunOptions) -> Path:
    """Show a mistake in any stage before the first one trains. Returns the run directory."""
    from mmunkad.engine.configure import checked

    *earlier, last = (checked(load_config(config, options)) for config in configs)
    if not last.stage.final:
        raise UserError(f"{configs[-1]}: is the recipe's last stage, so it needs stage.final=True")
    for config, cfg in zip(configs, earlier, strict=False):
        if (cfg.work_dir, cfg.data) != (last.work_dir, last.data):
            raise UserError(f"{config}: names another work_dir or other data than {configs[-1]}; make them the same")
    return Path(last.work_dir).absolute()


def _train_and_test(configs: Sequence[Path], minutes: float | None, started: float, options: RunOptions) -> None:
    import_custom(())
    from mmunkad.apis.budget import Budget

    budget = Budget(minutes, started, configs, options) if minutes else None
    task = budget.task if budget else None
    for index, config in enumerate(configs):
        settings = budget.settings(index) if budget else {}
        runner = build_runner(config, options, task, bool(budget), **settings)
        task = runner.stage.task
        runner.train()
    score_and_report(build_runner(configs[-1], options, task, bool(budget), **settings))
