"""`mmunkad cache`: what is kept on disk because it takes time to compute."""

import argparse
import shutil

from mmunkad.runtime.files import cache_root

PARTS = ("features", "mosaics", "models")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete it; whatever is needed again is computed again")


def run(args: argparse.Namespace) -> None:
    print(f"{cache_root()} (set MMUNKAD_CACHE to use another folder)")
    for part in PARTS:
        folder = cache_root() / part
        sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
        print(f"  {part:<9} {len(sizes):>7} files {sum(sizes) / 1e9:>8.2f} GB{', cleared' if args.clear else ''}")
        if args.clear and folder.exists():
            shutil.rmtree(folder)
