"""`mmunkad compare`: the paper's tables, and a report, for trained runs."""

import argparse
from pathlib import Path

from mmunkad.apis.custom import import_custom
from mmunkad.cli.options import add_model_options, model_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN_DIR", help="run directories, checkpoints or zoo names")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="give the same one again to resume")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--voc-coco", metavar="DIR", help="the benchmark, if it is not where the first run had it")
    source.add_argument("--data", metavar="PATH", help="your own data, likewise")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    import_custom(args.custom_imports)
    from mmunkad.comparison.compare import compare

    tables, warnings = compare(args.runs, args.out, args.data, args.voc_coco, **model_options(args))
    print(*(f"warning: {warning}" for warning in warnings), tables, sep="\n")
    print(f"The tables and report.html are in {args.out}")
