"""`mmunkad teach`: a model with more classes, from a few boxes of each."""

import argparse
from pathlib import Path

from mmunkad.apis.custom import import_custom
from mmunkad.cli.options import add_model_options, model_options
from mmunkad.recipes import DEFAULT_RECIPE
from mmunkad.teaching.examples import read_examples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=DEFAULT_RECIPE, help="a zoo name, a run directory or a checkpoint")
    parser.add_argument("--data", required=True, metavar="EXAMPLES", help="an export with a few boxes of each class")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the new model")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    examples = read_examples(args.data)
    import_custom(args.custom_imports)
    from mmunkad.apis.teach import teach_model  # brings torch, so only once the examples are known to be sound

    print(f"{teach_model(args.model, examples, args.out, **model_options(args))}\nThe model is in {args.out}")
