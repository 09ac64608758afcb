"""Options that several commands share."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from mmunkad.errors import UserError


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument("--fp32", action="store_true", help="do not use bf16, even where the processor has it")
    parser.add_argument(
        "--custom-imports", nargs="+", default=[], metavar="MODULE", help="modules that register rules of your own"
    )


def import_custom(modules: Sequence[str]) -> None:
    import_module("mmunkad.register")
    for module in modules:
        sys.path.append("")
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(f"--custom-imports: {error}") from error
