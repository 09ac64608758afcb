"""`mmunkad detect`: pictures and a COCO results file for photos."""

import argparse
from pathlib import Path

from mmunkad.apis.detect import detect_photos
from mmunkad.cli.options import add_model_options, add_rule_options, model_options, rule_options
from mmunkad.errors import UserError
from mmunkad.recipes import DEFAULT_RECIPE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IMAGE|DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for detections.json and the pictures")
    parser.add_argument("--model", default=DEFAULT_RECIPE, help="a zoo name, a run directory or a checkpoint")
    add_rule_options(parser)
    parser.add_argument("--all", action="store_true", help='add the low scores, marked "kept": false')
    parser.add_argument("--no-pictures", action="store_true")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    options = model_options(args) | rule_options(args) | {"model": args.model}
    summary = detect_photos(args.inputs, args.out, args.all, not args.no_pictures, args.custom_imports, **options)
    earlier = f" ({summary.done_before} done before)" if summary.done_before else ""
    objects = f"{summary.known} known and {summary.unknown} unknown objects"
    print(f"{objects} in {summary.images} images{earlier}; see {args.out}")
    if summary.failed:
        raise UserError(f"{len(summary.failed)} of the images could not be read or drawn; they are named above")
