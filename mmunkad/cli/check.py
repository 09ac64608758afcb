"""`mmunkad check`: what a data set holds, and every problem in it."""

import argparse
import sys
from pathlib import Path

from mmunkad.datasets.check import Splits, check_all, class_counts
from mmunkad.datasets.formats import read_source
from mmunkad.datasets.formats.coco import write_coco
from mmunkad.datasets.formats.source import Source
from mmunkad.datasets.splits import train_and_test
from mmunkad.errors import UserError
from mmunkad.structures.records import ImageSet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a COCO JSON file, a VOC folder, a YOLO data.yaml, or an export")
    parser.add_argument("--export", metavar="FILE", type=Path, help="write the data as it was understood, as COCO JSON")


def run(args: argparse.Namespace) -> None:
    source = read_source(args.path)
    if args.export and args.export.exists():
        inputs = {source.path, *(path for entry in source.entries for path in (entry.file, entry.path))}
        if any(path.exists() and path.samefile(args.export) for path in inputs):
            raise UserError(f"{args.export}: is part of the data set; give --export another file")
    image_set, splits = check_all(source)
    errors = sum(problem.kind is None for problem in source.problems)
    lines = [*_contents(source, image_set, splits), *_problems(source)]
    lines += ["", f"{_count(errors, 'error')}, {_count(len(source.problems) - errors, 'warning')}"]
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))
    if errors:
        raise UserError(f"{source.path}: cannot be used until the errors above are fixed")
    if args.export:
        write_coco(image_set, args.export)
        print(f"wrote {args.export}")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith(('s', 'x')) else 's'}"


def _contents(source: Source, image_set: ImageSet, splits: Splits) -> list[str]:
    images, boxes = class_counts(image_set)
    empty = sum(not len(image.boxes) for image in image_set.images)
    totals = f"{_count(len(image_set.images), 'image')} ({empty} with no box), {_count(sum(boxes), 'box')}"
    train, test, words = train_and_test({image.name for image in image_set.images}, splits, seed=0)
    width = max(map(len, ("class", *image_set.classes)))
    rows = [("class", "images", "boxes"), *zip(image_set.classes, images, boxes, strict=True)]
    return [
        f"{source.path}: {source.format}, {totals}, {_count(len(image_set.classes), 'class')}",
        "splits: " + (", ".join(f"{name} {len(names)}" for name, names in sorted(splits.items())) or "none"),
        f"training uses {_count(len(train), 'image')}, and is scored on {len(test)} ({words})",
        "",
        *(f"{name:<{width}}  {image_count:>7}  {box_count:>8}" for name, image_count, box_count in rows),
    ]


def _problems(source: Source) -> list[str]:
    """Warnings by kind, then errors, which so end up nearest the prompt."""
    groups: dict[str | None, list[str]] = {}
    for kind, text in sorted(source.problems, key=lambda problem: problem.kind is None):
        groups.setdefault(kind, []).append(f"  {text}")
    lines = []
    for kind, texts in groups.items():
        lines += ["", f"warning: {kind} ({len(texts)})" if kind else f"errors ({len(texts)})", *texts]
    return lines
