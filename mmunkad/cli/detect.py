"""`mmunkad detect`: pictures and a COCO results file for photos."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from tqdm import tqdm

from mmunkad.apis.zoo import DEFAULT_RECIPE
from mmunkad.cli.options import add_model_options, import_custom
from mmunkad.errors import UserError
from mmunkad.runtime.files import atomic_path
from mmunkad.runtime.images import read_image
from mmunkad.runtime.photos import named_photos

PICTURE = ".boxes.jpg"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IMAGE|DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for detections.json and the pictures")
    parser.add_argument("--model", default=DEFAULT_RECIPE, help="a zoo name, a run directory or a checkpoint")
    parser.add_argument("--rule", help="the rejection rule (default: the model's own)")
    parser.add_argument(
        "--false-alarms",
        type=float,
        metavar="X",
        help="unknown boxes allowed on an ordinary image: more finds more, and is wrong more often",
    )
    parser.add_argument("--all", action="store_true", help='add the low scores, marked "kept": false')
    parser.add_argument("--no-pictures", action="store_true")
    add_model_options(parser)


def picture_name(name: str) -> str:
    """`a.jpg` gives `a.boxes.jpg`, and `a.png` gives `a.png.boxes.jpg`, so that no two photos share a picture."""
    return (name.removesuffix(".jpg") if PurePosixPath(name).suffixes == [".jpg"] else name) + PICTURE


def image_ids(names: Sequence[str]) -> list[int]:
    """The number that each file is named for, as in COCO and VOC, if all have their own; else a count from 1."""
    stems = [PurePosixPath(name).stem for name in names]
    numbers = [int(stem) for stem in stems if stem.isdecimal()]
    return numbers if len(set(numbers)) == len(names) else list(range(1, len(names) + 1))


def entries(name: str, image_id: int, found: Sequence[np.ndarray], known: Sequence[str]) -> Iterator[dict[str, Any]]:
    for (x1, y1, x2, y2), score, label, kept in zip(*(column.tolist() for column in found), strict=True):
        yield {
            "image_id": image_id,
            "file_name": name,
            "category_id": label + 1,
            "category_name": known[label] if label < len(known) else "unknown",
            "unknown": label == len(known),
            "bbox": [round(side, 3) for side in (x1, y1, x2 - x1, y2 - y1)],
            "score": score,
            "kept": kept,
        }


def run(args: argparse.Namespace) -> None:
    out, photos = args.out.resolve(), named_photos(args.inputs)
    given = {path.resolve() for path in args.inputs}
    for name, path in list(photos.items()):  # an earlier run's pictures, where --out lies in an input folder
        if name.endswith(PICTURE) and path.resolve().is_relative_to(out) and path.resolve() not in given:
            del photos[name]
    for name in ("detections.json", *(() if args.no_pictures else map(picture_name, photos))):
        if out / name in given:
            raise UserError(f"{out / name}: is an input, and would be overwritten; give another --out")

    import_custom(args.custom_imports)
    from mmunkad.apis.inferencer import OpenSetDetector
    from mmunkad.evaluation.metric import detection_arrays
    from mmunkad.runtime.drawing import draw_detections, save_picture

    detector = OpenSetDetector(args.model, args.rule, args.false_alarms, args.device, "fp32" if args.fp32 else "auto")
    failed, counts, separator = 0, np.zeros(2, int), "\n"
    with atomic_path(out / "detections.json") as partial, partial.open("w", encoding="ascii") as results:
        results.write("[")
        for (name, path), image_id in zip(tqdm(photos.items(), unit="image"), image_ids(list(photos)), strict=True):
            try:
                image = read_image(path)
            except UserError as error:
                tqdm.write(f"error: {error}", sys.stderr)
                failed += 1
                continue
            found = boxes, scores, labels, kept = detection_arrays(detector(image, args.all)[0].pred_instances)
            for entry in entries(name, image_id, found, detector.known):
                results.write(separator + json.dumps(entry))
                separator = ",\n"
            counts += np.bincount(labels[kept] == len(detector.known), minlength=2)
            if not args.no_pictures:
                picture = draw_detections(image, boxes[kept], scores[kept], labels[kept], detector.known)
                save_picture(picture, out / picture_name(name))
        results.write("\n]\n")
    print(f"{counts[0]} known and {counts[1]} unknown objects in {len(photos) - failed} images; see {args.out}")
    if failed:
        raise UserError(f"{failed} of {len(photos)} images could not be read; they are named above")
