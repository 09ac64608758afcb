"""`mmunkad evaluate`: score a COCO results file, with no model and no torch."""

import argparse
import sys
from pathlib import Path

from mmunkad.apis.evaluate import evaluate_file
from mmunkad.datasets.benchmark import TEST_SETS
from mmunkad.datasets.classes import parse_known
from mmunkad.evaluation.protocols import PROTOCOLS
from mmunkad.evaluation.results_file import ReadingOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument(
        "--data", action="append", metavar="PATH", help="an export's folder or annotation file; repeat to join"
    )
    data.add_argument("--voc-coco", metavar="DIR", help="the paper's benchmark: a folder with VOCdevkit/ and coco/")
    parser.add_argument("--detections", required=True, type=Path, metavar="FILE", help="a COCO results list")
    parser.add_argument("--known", metavar="voc|A,B,...", help="the known classes; needed with --data")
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


def run(args: argparse.Namespace) -> None:
    result, notes = evaluate_file(
        args.detections,
        data=args.data or (),
        voc_coco=args.voc_coco,
        known=None if args.known is None else parse_known(args.known),
        test_set=args.set,
        split=args.split,
        image_list=args.image_list,
        protocol=args.protocol,
        options=ReadingOptions(args.score_thr, args.unknown_id, args.first_id, args.drop_other_classes),
        json_file=args.json,
    )
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    print(result)
