"""`mmunkad detect`: pictures and a COCO results file for photos and videos."""

import argparse
import shlex
from pathlib import Path

from mmunkad.apis.detect import detect_files
from mmunkad.apis.engines import ENGINES
from mmunkad.cli.options import add_model_options, add_rule_options, model_options, rule_options
from mmunkad.errors import UserError, counted
from mmunkad.recipes import DEFAULT_RECIPE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IMAGE|VIDEO|DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for detections.json and the pictures")
    parser.add_argument(
        "--model", default=DEFAULT_RECIPE, help="a zoo name, a run directory, a checkpoint or FILE.onnx"
    )
    add_rule_options(parser)
    parser.add_argument("--all", action="store_true", help='add the low scores, marked "kept": false')
    parser.add_argument("--no-pictures", action="store_true")
    parser.add_argument("--save", default="", metavar="yolo,csv,crops", help="also write any of these")
    parser.add_argument("--stride", type=int, default=1, metavar="N", help="look at every N-th frame of a video")
    parser.add_argument("--engine", choices=ENGINES, help="default: the fastest that this machine has")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    options = model_options(args) | rule_options(args) | {"model": args.model, "engine": args.engine}
    save, pictures = args.save.replace(",", " ").split(), not args.no_pictures
    summary = detect_files(args.inputs, args.out, args.all, pictures, save, args.stride, args.custom_imports, **options)
    earlier = f" ({summary.done_before} done before)" if summary.done_before else ""
    objects = f"{summary.known} known and {summary.unknown} unknown objects"
    print(f"{objects} in {summary.images} images{earlier}; see {args.out}")
    if summary.unknown_tracks:
        command = shlex.join(["mmunkad", "review", str(args.out)])
        print(f"{counted(summary.unknown_tracks, 'unknown track')}. To name them: {command}")
    if summary.failed:
        raise UserError(f"{len(summary.failed)} of the files could not be read or drawn; they are named above")
