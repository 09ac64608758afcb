"""`mmunkad train`: every stage of a recipe, and then a test."""

import argparse

from mmunkad.apis.train import train
from mmunkad.cli.options import add_run_options, run_options
from mmunkad.recipes import DEFAULT_RECIPE, recipes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choices = f"one of {', '.join(recipes())}, or a folder of your own stage configs"
    parser.add_argument("--recipe", default=DEFAULT_RECIPE, help=f"{choices} (default: %(default)s)")
    parser.add_argument("--budget", type=float, metavar="MINUTES", help="fit the whole run to about this time")
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    train(recipe=args.recipe, budget=args.budget, **run_options(args))
