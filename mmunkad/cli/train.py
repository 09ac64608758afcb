"""`mmunkad train`: the four stages and a test, as `tools/run_four_step.sh` chains them."""

import argparse
import sys

from mmunkad.apis.zoo import DEFAULT_RECIPE, recipes
from mmunkad.cli.stage import add_run_options, build_runner, spread_over_processes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--recipe", choices=recipes(), default=DEFAULT_RECIPE, help="default: %(default)s")
    add_run_options(parser)
    parser.set_defaults(demo=True)


def run(args: argparse.Namespace) -> None:
    spread_over_processes(args, ["-m", "mmunkad", *sys.argv[1:]])
    task = None
    for stage in (1, 2, 3, 4):
        runner = build_runner(f"stage{stage}_{args.recipe}", args, task)
        task = runner.task
        runner.train()
    build_runner(f"stage4_{args.recipe}", args, task).test()
