"""`mmunkad check`: what a data set holds, and every problem in it."""

import argparse
from pathlib import Path

from mmunkad.datasets.check import Splits, class_counts
from mmunkad.datasets.formats import read_source
from mmunkad.datasets.formats.coco_writer import coco_text
from mmunkad.datasets.formats.source import Source
from mmunkad.datasets.splits import Division
from mmunkad.datasets.task import check_and_divide
from mmunkad.errors import UserError, counted
from mmunkad.runtime.files import refuse_overwriting, write_text
from mmunkad.structures.records import ImageSet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="an export's folder, or its JSON, XML or YAML file")
    parser.add_argument("--export", metavar="FILE", type=Path, help="write the data as it was understood, as COCO JSON")


def run(args: argparse.Namespace) -> None:
    source = read_source(args.path)
    if args.export:
        refuse_overwriting([args.export], source.all_files(), "--export")
    image_set, splits, division = check_and_divide(source, seed=0)
    errors = sum(problem.kind is None for problem in source.problems)
    lines = [*_contents(source, image_set, splits, division), *_problems(source)]
    lines += ["", f"{counted(errors, 'error')}, {counted(len(source.problems) - errors, 'warning')}"]
    print("\n".join(lines))
    if errors:
        raise UserError(f"{source.path}: cannot be used until the errors above are fixed")
    if args.export:
        write_text(args.export, coco_text(image_set))
        print(f"wrote {args.export}")


def _contents(source: Source, image_set: ImageSet, splits: Splits, division: Division) -> list[str]:
    images, boxes = class_counts(image_set)
    empty = sum(not len(image.boxes) for image in image_set.images)
    totals = f"{counted(len(image_set.images), 'image')} ({empty} with no box), {counted(sum(boxes), 'box')}"
    train, test, words, _ = division
    width = max(map(len, ("class", *image_set.classes)))
    rows = [("class", "images", "boxes"), *zip(image_set.classes, images, boxes, strict=True)]
    return [
        f"{source.path}: {source.format}, {totals}, {counted(len(image_set.classes), 'class')}",
        "splits: " + (", ".join(f"{name} {len(names)}" for name, names in sorted(splits.items())) or "none"),
        f"training uses {counted(len(train), 'image')}, and is scored on {len(test)} ({words})",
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
