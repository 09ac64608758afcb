"""From trained runs to their tables and report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmunkad.cache.digests import digest, file_digests
from mmunkad.checkpoints.loading import load_detector
from mmunkad.checkpoints.model_file import read_record
from mmunkad.checkpoints.zoo import find_model
from mmunkad.comparison.report import write_comparison
from mmunkad.comparison.rule_outputs import run_detections
from mmunkad.datasets.task import load_task
from mmunkad.engine.loader import ImageLoader
from mmunkad.engine.stage import data_key
from mmunkad.errors import UserError


def compare(
    models: Sequence[str], out: Path, data: str | None, voc_coco: str | None, **options: Any
) -> tuple[str, list[str]]:
    """The arguments are the options of `mmunkad compare`. Returns the tables as text, and any warnings."""
    records = [read_record(find_model(model)) for model in models]
    source = json.loads(records[0].config)["data"] | ({"voc_coco": voc_coco, "path": data} if voc_coco or data else {})
    task, warnings = load_task(**source), []
    for model, record in zip(models, records, strict=True):
        if record.known != list(task.train.known):
            raise UserError(f"{model}: knows {', '.join(record.known)}, but the data has {', '.join(task.train.known)}")
        if source["path"] and record.data_key != data_key(task, json.loads(record.config)):
            warnings.append(
                f"{model} was not trained on this data's train split; see that it never saw the test images"
            )
    namings = [record.recipe for record in records], [Path(model).name for model in models]
    names = next((names for names in namings if len(set(names)) == len(names)), models)
    runs = []
    for model, name in zip(models, names, strict=True):
        loaded = load_detector(model, **options)
        folder = out / "outputs" / digest(file_digests([loaded.path]), str(loaded.model.compute_dtype))
        runs.append(run_detections(ImageLoader(loaded.model, loaded.cfg), name, task.tests, folder))
    return write_comparison(runs, out), warnings
