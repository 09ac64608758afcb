"""`mmunkad compare`: the paper's tables, and a report, for trained runs."""

import argparse
import json
from pathlib import Path

from mmunkad.apis.zoo import model_file, read_record
from mmunkad.cache.digests import digest, file_digests
from mmunkad.cli.options import add_model_options, import_custom
from mmunkad.datasets.task import load_task
from mmunkad.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN_DIR", help="run directories, checkpoints or zoo names")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="give the same one again to resume")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--voc-coco", metavar="DIR", help="the benchmark, if it is not where the first run had it")
    source.add_argument("--data", metavar="PATH", help="your own data, likewise")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    import_custom(args.custom_imports)
    from mmengine.registry import init_default_scope

    from mmunkad.apis.inferencer import OpenSetDetector
    from mmunkad.engine.passes import Feeder
    from mmunkad.engine.rule_outputs import run_detections
    from mmunkad.engine.stage import data_key
    from mmunkad.visualization.report import write_comparison

    records = [read_record(model) for model in args.runs]
    data = json.loads(records[0].config)["data"]
    if args.voc_coco or args.data:
        data |= {"voc_coco": args.voc_coco, "path": args.data}
    task = load_task(**data)
    for model, record in zip(args.runs, records, strict=True):
        if record.known != list(task.train.known):
            raise UserError(f"{model}: knows {', '.join(record.known)}, but the data has {', '.join(task.train.known)}")
        if data["path"] and record.data_key != data_key(task, json.loads(record.config)):
            print(f"warning: {model} was not trained on this data's train split; see that it never saw the test images")
    names = [record.recipe for record in records]
    if len(set(names)) < len(names):
        names = [Path(model).name for model in args.runs]
    init_default_scope("mmdet")
    runs = []
    for model, name in zip(args.runs, names if len(set(names)) == len(names) else args.runs, strict=True):
        detector = OpenSetDetector(model, device=args.device, precision="fp32" if args.fp32 else "auto")
        folder = args.out / "outputs" / digest(file_digests([model_file(model)]), str(detector.model.compute_dtype))
        runs.append(run_detections(Feeder(detector.model, detector.cfg), name, task.tests, folder))
    print(write_comparison(runs, args.out))
    print(f"The tables and report.html are in {args.out}")
