"""`mmunkad evaluate`: score a model, or a COCO results file. A file needs no torch."""

import argparse
import sys
from pathlib import Path

from mmunkad.apis.custom import import_custom
from mmunkad.apis.evaluate import Selection, evaluate_file
from mmunkad.cli.options import add_class_options, add_model_options, add_rule_options, model_options, rule_options
from mmunkad.datasets.benchmark import TEST_SETS
from mmunkad.errors import UserError
from mmunkad.evaluation.protocols import PROTOCOLS
from mmunkad.evaluation.results_file import ReadingOptions

FOR_A_FILE = ("score_thr", "unknown_id", "first_id", "drop_other_classes")
FOR_A_MODEL = ("rule", "conf", "false_alarms", "device", "fp32", "custom_imports")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data = parser.add_mutually_exclusive_group()
    data.add_argument(
        "--data", action="append", metavar="PATH", help="an export's folder or annotation file; repeat to join"
    )
    data.add_argument("--voc-coco", metavar="DIR", help="the paper's benchmark: a folder with VOCdevkit/ and coco/")
    scored = parser.add_mutually_exclusive_group(required=True)
    scored.add_argument("--detections", type=Path, metavar="FILE", help="a COCO results list")
    scored.add_argument("--model", help="a zoo name, a run directory or a checkpoint; the default data is its own")
    add_class_options(parser, 'the known classes, or "voc"; --detections on --data needs this or --hide')
    parser.add_argument("--set", choices=TEST_SETS, help="the test set of --voc-coco (default: wr1)")
    parser.add_argument("--split", metavar="NAME", help="the split of --data, or all (default: its val or test split)")
    parser.add_argument(
        "--image-list", type=Path, metavar="FILE", help="score only these images, one id or name a line"
    )
    parser.add_argument("--unknown-id", type=int, metavar="N", help="the category_id that means unknown")
    parser.add_argument(
        "--first-id", type=int, choices=[0, 1], help="the category_id of the first class; Ultralytics writes 1"
    )
    parser.add_argument(
        "--drop-other-classes", action="store_true", help="leave out the detections of classes that the data lacks"
    )
    parser.add_argument("--protocol", choices=PROTOCOLS, default="unkad", help="(default: unkad)")
    parser.add_argument("--score-thr", type=float, metavar="X", help='the least kept score, for entries with no "kept"')
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the result here")
    add_rule_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    given, others = ("--model", FOR_A_FILE) if args.model else ("--detections", FOR_A_MODEL)
    for name in others:
        if (value := getattr(args, name)) is not None and value is not False and value != []:
            raise UserError(f"--{name.replace('_', '-')} has no effect with {given}; leave it out")
    selection = Selection(args.data or (), args.voc_coco, args.known, args.hide, args.set, args.split, args.image_list)
    if args.model:
        import_custom(args.custom_imports)
        from mmunkad.apis.evaluate_model import evaluate_model

        options = model_options(args) | rule_options(args)
        result, table, notes = evaluate_model(selection, args.protocol, args.json, model=args.model, **options)
        text = f"{result}\n\n{table}"
    else:
        reading = ReadingOptions(**{name: getattr(args, name) for name in FOR_A_FILE})
        result, notes = evaluate_file(args.detections, selection, args.protocol, args.json, reading)
        text = str(result)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    print(text)
