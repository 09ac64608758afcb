"""Options that several commands share."""

import argparse
import os
from typing import Any


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a CUDA GPU if there is one)")
    parser.add_argument("--fp32", action="store_true", help="do not use bf16, even where the processor has it")
    add_custom_imports(parser)


def add_custom_imports(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--custom-imports", nargs="+", default=[], metavar="MODULE", help="modules that register rules of your own"
    )


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those options as `OpenSetDetector` takes them."""
    return {"device": args.device, "precision": "fp32" if args.fp32 else "auto"}


def add_class_options(parser: argparse.ArgumentParser, about_known: str) -> None:
    classes = parser.add_mutually_exclusive_group()
    classes.add_argument("--known", metavar="A,B,...", help=about_known)
    classes.add_argument("--hide", metavar="A,B,...", help="the converse of --known: all classes but these are known")


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rule", help="the rejection rule (default: the model's own)")
    parser.add_argument(
        "--conf", type=float, metavar="X", help="the least score of a kept known detection, from 0 to 1"
    )
    parser.add_argument(
        "--false-alarms",
        type=float,
        metavar="X",
        help="unknown boxes allowed on an ordinary image: more finds more, and is wrong more often",
    )


def rule_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those options as `OpenSetDetector` takes them."""
    return {"rule": args.rule, "conf": args.conf, "false_alarms": args.false_alarms}


def add_run_options(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--voc-coco", metavar="DIR", help="the paper's benchmark: DIR holds VOCdevkit/ and coco/")
    source.add_argument("--data", metavar="PATH", help="your own data: an export's folder, or its annotation file")
    parser.add_argument("--demo", action="store_true", help="where nothing names the data, use the small built-in set")
    add_class_options(parser, "train on these classes, and score the rest as unknown")
    parser.add_argument(
        "--from",
        dest="start_from",
        metavar="MODEL",
        help="the model to start from, or none (default: the zoo's, for unkad_plus on your own data)",
    )
    parser.add_argument("--work-dir", metavar="DIR", help="the run directory (default: work_dirs/RECIPE)")
    parser.add_argument(
        "--gpus", type=int, default=1, metavar="N", help="processes, one a GPU; with no GPU, on the CPU"
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a CUDA GPU if there is one)")
    parser.add_argument("--cfg-options", nargs="+", default=[], action="extend", metavar="K=V", help="config overrides")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local-rank", "--local_rank", type=int, default=0, help=argparse.SUPPRESS)


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those options as `mmunkad.train` takes them."""
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))  # older launchers pass it only as an option
    names = ("data", "voc_coco", "known", "hide", "work_dir", "gpus", "device", "cfg_options", "launcher")
    return {name: getattr(args, name) for name in (*names, "start_from")}
