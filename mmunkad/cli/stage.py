"""One stage from the command line: `tools/train.py` and `tools/test.py`, which `mim` calls."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from mmunkad.apis.zoo import config_path
from mmunkad.cli.main import plain_errors
from mmunkad.datasets.classes import parse_known
from mmunkad.errors import UserError
from mmunkad.structures.records import Task


def add_run_options(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--voc-coco", metavar="DIR", help="the paper's benchmark: DIR holds VOCdevkit/ and coco/")
    source.add_argument("--data", metavar="PATH", help="your own data: COCO JSON, a VOC folder or a YOLO data.yaml")
    parser.add_argument("--demo", action="store_true", help="with neither of those, use the small built-in set")
    parser.add_argument("--known", metavar="A,B,...", help="train on these classes, and score the rest as unknown")
    parser.add_argument("--work-dir", metavar="DIR", help="the run directory (default: work_dirs/RECIPE)")
    parser.add_argument(
        "--gpus", type=int, default=1, metavar="N", help="processes, one a GPU; with no GPU, on the CPU"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], help="cpu leaves the GPUs alone")
    parser.add_argument("--cfg-options", nargs="+", default=[], action="extend", metavar="K=V", help="config overrides")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local-rank", "--local_rank", type=int, default=0, help=argparse.SUPPRESS)


def spread_over_processes(args: argparse.Namespace, program: list[str]) -> None:
    """For `--gpus N` with no launcher, run `program` under torchrun instead, and exit as it does."""
    if args.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if args.launcher == "none" and "TORCHELASTIC_RUN_ID" in os.environ:
        args.launcher = "pytorch"
    if args.launcher == "none" and args.gpus > 1:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={args.gpus}"]
        sys.exit(subprocess.call([*torchrun, *program]))
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))


def build_runner(config: str, args: argparse.Namespace, task: Task | None = None, **settings: Any) -> Any:
    """`config` is a file, or the name of one of ours."""
    import mmunkad.register  # noqa: F401

    # isort: split
    from mmdet.registry import RUNNERS
    from mmengine.config import Config, DictAction

    cfg = Config.fromfile(config if Path(config).is_file() else config_path(config))
    if malformed := [option for option in args.cfg_options if "=" not in option]:
        raise UserError(f'--cfg-options: "{malformed[0]}" is not of the form KEY=VALUE')
    parsed = argparse.Namespace()
    DictAction(["--cfg-options"], "options")(None, parsed, args.cfg_options)
    cfg.merge_from_dict(parsed.options)
    if args.voc_coco or args.data or args.demo:
        cfg.data.update(voc_coco=args.voc_coco, path=args.data)
    if args.known:
        cfg.data.known = list(parse_known(args.known))
    cfg.merge_from_dict({"launcher": args.launcher, "work_dir": args.work_dir or cfg.work_dir, **settings})
    return RUNNERS.get(cfg.runner_type).from_cfg(cfg, task)


def train_main() -> None:
    parser = argparse.ArgumentParser(
        description="Train one stage. A finished one is skipped, an unfinished one resumed."
    )
    parser.add_argument("config", help="a stage's config file, or its name, such as stage2_unkad")
    parser.add_argument("--resume", action="store_true", help="accepted for MMDetection's sake; it is always on")
    add_run_options(parser)
    args = parser.parse_args()
    spread_over_processes(args, sys.argv)
    with plain_errors():
        build_runner(args.config, args).train()


def test_main() -> None:
    parser = argparse.ArgumentParser(description="Score a model, and save pictures of its detections.")
    parser.add_argument("config", help="a stage's config file, or its name, such as stage4_unkad")
    parser.add_argument("checkpoint", nargs="?", help="default: the stage's final.pth in the run directory")
    add_run_options(parser)
    args = parser.parse_args()
    spread_over_processes(args, sys.argv)
    with plain_errors():
        build_runner(args.config, args, load_from=args.checkpoint).test()
