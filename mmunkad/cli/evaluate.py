"""`mmunkad evaluate`: score a COCO results file, with no model and no torch."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mmunkad.datasets.benchmark import TEST_SETS, Benchmark
from mmunkad.datasets.splits import listed, subset
from mmunkad.datasets.task import load_image_set, parse_known
from mmunkad.errors import UserError
from mmunkad.evaluation.protocols import PROTOCOLS, evaluate
from mmunkad.evaluation.results_file import read_results
from mmunkad.runtime.files import write_text
from mmunkad.structures.records import ImageRecord, ImageSet

# The image set to score on, and a way to list the images of the data that it was cut from.
Data = tuple[ImageSet, Callable[[], Iterable[ImageRecord]]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument(
        "--data", action="append", metavar="PATH", help="a COCO JSON file, VOC folder or YOLO data.yaml; repeat to join"
    )
    data.add_argument("--voc-coco", metavar="DIR", help="the paper's benchmark: a folder with VOCdevkit/ and coco/")
    parser.add_argument("--detections", required=True, type=Path, metavar="FILE", help="a COCO results list")
    parser.add_argument("--known", metavar="voc|A,B,...", help="the known classes; needed with --data")
    parser.add_argument("--set", choices=TEST_SETS, help="the test set of --voc-coco (default: wr1)")
    parser.add_argument("--split", metavar="NAME", help="the split of --data, or all (default: its val or test split)")
    parser.add_argument(
        "--image-list", type=Path, metavar="FILE", help="score only these images, one id or name a line"
    )
    parser.add_argument("--unknown-id", type=int, metavar="N", help="the category_id that means unknown")
    parser.add_argument("--protocol", choices=PROTOCOLS, default="unkad", help="(default: unkad)")
    parser.add_argument("--score-thr", type=float, metavar="X", help='the least kept score, for entries with no "kept"')
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the result here")


def run(args: argparse.Namespace) -> None:
    if args.score_thr is not None and not math.isfinite(args.score_thr):
        raise UserError(f"--score-thr is {args.score_thr}; give a number")
    if not args.detections.exists():
        raise UserError(f"{args.detections}: no such file; give the results file, such as detect's detections.json")
    for given in filter(None, [args.detections, args.image_list, *(args.data or ())]):
        if args.json and args.json.resolve() == Path(given).resolve():
            raise UserError(f"{args.json}: is an input, and --json would overwrite it; choose another name")
    image_set, all_images = _own_data(args) if args.data else _benchmark(args)
    detections, left_out = read_results(args.detections, image_set, args.score_thr, args.unknown_id, all_images)
    if left_out:
        print(f"note: {left_out} detections are on other images of the data, and are left out", file=sys.stderr)
    result = evaluate(image_set, detections, args.protocol, {"score_thr": args.score_thr})
    print(result)
    if args.json:
        write_text(args.json, json.dumps(result.as_dict(), indent=1) + "\n")


def _own_data(args: argparse.Namespace) -> Data:
    if args.set:
        raise UserError("--set chooses a test set of --voc-coco; with --data, use --split or --image-list")
    if args.known is None:
        raise UserError("--data needs the known classes; add --known voc or a list such as --known cat,dog")
    known = parse_known(args.known)
    image_set = load_image_set(args.data, known, args.split, args.image_list)
    return image_set, lambda: (image for path in args.data for image in load_image_set([path], None, "all").images)


def _benchmark(args: argparse.Namespace) -> Data:
    if args.split:
        raise UserError("--split chooses a split of --data; with --voc-coco, use --set")
    benchmark = Benchmark(args.voc_coco, None if args.known is None else parse_known(args.known))
    image_set = benchmark.test_set(args.set or "wr1")
    if args.image_list:
        names = {name for _, name in listed([image_set], args.image_list)}
        image_set = subset(image_set, f"{args.image_list.name} ({len(names)} images) of {image_set.name}", names)

    def all_images() -> Iterator[ImageRecord]:
        yield from benchmark.test_set(args.set or "wr1").images
        if benchmark.voc.is_dir():
            yield from benchmark.test_set("closed").images
        if (benchmark.voc / "ImageSets" / "Main" / "trainval.txt").is_file():
            yield from benchmark.train_set().images
        if (benchmark.coco / "annotations" / "instances_val2017.json").is_file():
            yield from benchmark.test_set("coco").images

    return image_set, all_images
