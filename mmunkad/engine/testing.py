"""The model that a test scores, and the files that it leaves."""

import json
import pickle
from pathlib import Path
from typing import Any

from mmdet.evaluation import DumpDetResults
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmunkad.checkpoints.model_file import ModelRecord, load_model, load_weights
from mmunkad.checkpoints.run_directory import METRICS as METRICS_FILE
from mmunkad.checkpoints.zoo import find_model
from mmunkad.engine.stage import HEADS, Stage
from mmunkad.errors import UserError
from mmunkad.evaluation.result import Result
from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.runtime.files import atomic_path, write_text

FORMAT = 1


def load_tested_weights(stage: Stage, model: OpenSetFasterRCNN) -> ModelRecord:
    """From the config's `load_from`, or else this stage's own."""
    path = find_model(stage.cfg.load_from) if stage.cfg.load_from else stage.run_dir.current_model(stage.number)
    weights, record = load_model(path)
    if record.stale_heads or not HEADS.issubset(record.trained_heads):
        frozen = "RPN" if "rpn_head" in record.stale_heads else "box head"
        why = f"moves the trunk under a frozen {frozen}" if record.stale_heads else "has not trained both heads"
        raise UserError(f"{path}: step {record.stage} {why}, so its detections mean nothing; test the last stage")
    if record.known != list(stage.task.train.known):
        raise UserError(
            f"{path}: knows {', '.join(record.known)}, but the data's known classes are "
            f"{', '.join(stage.task.train.known)}; give the --data and --known that it was trained with"
        )
    load_weights(model, weights, path)
    return record


def write_metrics(stage: Stage, record: ModelRecord, results: list[tuple[str, Result]]) -> None:
    report = {
        "format": FORMAT,
        "model_key": record.key,
        "rule": stage.cfg.model.test_cfg.rcnn.rule or "none",
        "results": [{"set": key, **result.as_dict()} for key, result in results],
    }
    write_text(stage.run_dir.path / METRICS_FILE, json.dumps(report, indent=1))


@METRICS.register_module()
class SavePredictions(DumpDetResults):
    """`test.py --out`: MMDetection's pickle of every sample, written so that it replaces nothing of the user's."""

    def __init__(self, out_file_path: str) -> None:
        BaseMetric.__init__(self, collect_device="gpu", prefix="saved")
        self.out_file_path = out_file_path

    def compute_metrics(self, results: list) -> dict[str, Any]:
        with atomic_path(Path(self.out_file_path)) as partial:
            partial.write_bytes(pickle.dumps(results))
        return {}
