"""`mmunkad discover`: the objects that a data set's labels missed."""

import argparse
import shlex
from pathlib import Path

from mmunkad.apis.custom import import_custom
from mmunkad.cli.options import add_class_options, add_model_options, model_options
from mmunkad.recipes import DEFAULT_RECIPE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="an export's folder, or its JSON, XML or YAML file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for gallery.html and discovered.json")
    parser.add_argument("--model", default=DEFAULT_RECIPE, help="a zoo name, or an unkad_plus run or checkpoint")
    add_class_options(parser, "take the boxes of all other classes as never drawn")
    parser.add_argument("--split", default="all", help="look at this split alone")
    parser.add_argument("--false-alarms", type=float, metavar="X", help="as for detect: more finds more")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    import_custom(args.custom_imports)
    from mmunkad.discovery.discover import GALLERY, discover

    options = model_options(args) | {"false_alarms": args.false_alarms}
    found = discover(args.path, args.out, args.model, args.known, args.hide, args.split, **options)
    unknown = len(found.boxes) - found.missed
    print(f"{found.missed} likely missed boxes and {unknown} unknown objects; see {args.out / GALLERY}")
    print(f"To name them: {shlex.join(['mmunkad', 'review', str(args.out)])}")
