"""`mmunkad cache`: what is kept on disk because it takes time to compute."""

import argparse

from mmunkad.cache.folder import PARTS, cache_root, usage
from mmunkad.errors import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete it; whatever is needed again is computed again")


def run(args: argparse.Namespace) -> None:
    print(f"{cache_root()} (set MMUNKAD_CACHE to use another folder)")
    for part in PARTS:
        files, size, others = usage(part, args.clear)
        print(f"  {part:<9} {files:>7} files {size / 1e9:>8.2f} GB{', cleared' if args.clear else ''}")
        if others:
            print(f"    left alone: {counted(len(others), 'file')} of yours, or edited, such as {others[0]}")
