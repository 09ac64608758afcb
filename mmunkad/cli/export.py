"""`mmunkad export`: a whole model as one ONNX file."""

import argparse
from pathlib import Path

from mmunkad.apis.custom import import_custom
from mmunkad.cli.options import add_custom_imports, add_rule_options, rule_options
from mmunkad.recipes import DEFAULT_RECIPE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=DEFAULT_RECIPE, help="a zoo name, a run directory or a checkpoint")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    add_rule_options(parser)
    parser.add_argument(
        "--check-on", nargs="+", type=Path, default=[], metavar="IMAGE|DIR", help="also check the file on these photos"
    )
    add_custom_imports(parser)


def run(args: argparse.Namespace) -> None:
    import_custom(args.custom_imports)
    from mmunkad.apis.detector import OpenSetDetector

    agreement = OpenSetDetector(args.model, device="cpu", **rule_options(args)).export(args.out, args.check_on)
    print(f"{agreement.agreeing} of {agreement.compared} detections in {agreement.images} images agree with the model.")
    print(f"The file is {args.out} ({args.out.stat().st_size / 1e6:.0f} MB).")
