"""One stage from the command line: `tools/train.py` and `tools/test.py`, which `mim` calls.

They take the options of MMDetection's tools of the same names.
"""

import argparse
from functools import partial
from typing import Any

from mmunkad.apis.processes import run_in_processes
from mmunkad.apis.stages import RunOptions, score_stage, train_stage
from mmunkad.cli.main import plain_errors
from mmunkad.cli.options import add_run_options, run_options


def train_main() -> None:
    parser = argparse.ArgumentParser(
        description="Train one stage. A finished one is skipped, an unfinished one resumed."
    )
    parser.add_argument("config", help="a stage's config file, or its name, such as stage2_unkad")
    parser.add_argument("--amp", action="store_true", help="mixed precision: bf16, or fp16 on a GPU that has no bf16")
    parser.add_argument("--auto-scale-lr", action="store_true", help="let the learning rate follow the batch (default)")
    parser.add_argument("--resume", action="store_true", help="carry on from where the stage stopped (default)")
    add_run_options(parser)
    args = parser.parse_args()
    switches = {"auto_scale_lr.enable": args.auto_scale_lr, "resume": args.resume}
    settings: dict[str, Any] = {key: True for key, given in switches.items() if given}
    if args.amp:
        settings |= {"optim_wrapper.type": "AmpOptimWrapper", "optim_wrapper.loss_scale": "dynamic"}
    with plain_errors():
        job = partial(train_stage, config=args.config, **settings)
        run_in_processes(job, RunOptions(demo=args.demo, **run_options(args)))


def test_main() -> None:
    parser = argparse.ArgumentParser(description="Score a model, and save pictures of its detections.")
    parser.add_argument("config", help="a stage's config file, or its name, such as stage4_unkad")
    parser.add_argument("checkpoint", nargs="?", help="default: the stage's final.pth in the run directory")
    parser.add_argument("--out", metavar="FILE.pkl", help="also save every prediction, as MMDetection does")
    parser.add_argument("--show-dir", metavar="DIR", help="draw every test image into this folder")
    add_run_options(parser)
    args = parser.parse_args()
    if args.out and not args.out.endswith((".pkl", ".pickle")):
        parser.error(f"--out is {args.out}; give a name that ends with .pkl")
    settings = {"load_from": args.checkpoint} if args.checkpoint else {}
    with plain_errors():
        job = partial(score_stage, config=args.config, out=args.out, show_dir=args.show_dir, **settings)
        run_in_processes(job, RunOptions(demo=args.demo, **run_options(args)))
