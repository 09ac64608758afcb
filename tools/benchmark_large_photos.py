"""Score a model on its test photos one by one, and pasted 16 at a time into photos of 4000 x 4000 pixels.

Each photo is scaled to fit a cell of 1000 x 1000. Also prints how often a single photo gets a closer look when it is
enlarged to 12 megapixels, as a phone would have taken it.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

import mmunkad.register

# isort: split
from mmunkad.cli.main import plain_errors
from mmunkad.datasets.benchmark import benchmark_set
from mmunkad.datasets.task import load_task
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.protocols import evaluate
from mmunkad.models.plus.zoom import ZoomRule
from mmunkad.recipes import DEFAULT_RECIPE
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageRecord, ImageSet

ACROSS, CELL, PHONE = 4, 1000, 4000


def pasted(records: Sequence[ImageRecord]) -> tuple[Image.Image, ImageRecord]:
    photo, boxes = Image.new("RGB", (ACROSS * CELL,) * 2, "grey"), []
    for index, record in enumerate(records):
        scale, corner = CELL / max(record.width, record.height), (index % ACROSS * CELL, index // ACROSS * CELL)
        photo.paste(Image.open(record.path).resize((round(record.width * scale), round(record.height * scale))), corner)
        boxes.append(record.boxes * scale + corner * 2)
    fields: dict = {key: np.concatenate([getattr(r, key) for r in records]) for key in ("labels", "difficult", "crowd")}
    return photo, replace(records[0], width=photo.width, height=photo.height, boxes=np.concatenate(boxes), **fields)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--voc-coco", default="data", metavar="DIR")
    parser.add_argument("--data", metavar="PATH", help="your own data, in place of VOC07")
    parser.add_argument("--model", default=DEFAULT_RECIPE)
    parser.add_argument("--photos", type=int, default=20, help="how many large ones, from the last test photos")
    args = parser.parse_args()
    with plain_errors():
        detector = mmunkad.OpenSetDetector(args.model)
        if args.data:
            images = load_task(path=args.data, known=detector.known).tests["test"]
        else:
            images = benchmark_set(args.voc_coco, "closed", detector.known)
        singles = replace(images, images=images.images[-args.photos * ACROSS**2 :])

        def score(title: str, photos: Sequence, truth: ImageSet) -> list[ImageDetections]:
            started = time.monotonic()
            found = [ImageDetections.of(sample.pred_instances) for sample in detector.stream(photos, keep_all=True)]
            seconds, result = time.monotonic() - started, evaluate(truth, Detections.from_images(found), "unkad", {})
            print(f"{title}: mAP {result.as_dict()['mAP']:.1f}, {seconds / len(found):.2f} s a photo", flush=True)
            return found

        found = score("one by one", [record.path for record in singles.images], singles)
        starts = range(0, len(singles.images), ACROSS**2)
        photos, records = zip(*(pasted(singles.images[start : start + ACROSS**2]) for start in starts), strict=True)
        score("16 at a time", photos, replace(singles, images=records))
        if rule := ZoomRule.of(detector.loaded.cfg):
            zooms = []
            for record, own in zip(singles.images, found, strict=True):
                scale = PHONE / max(record.width, record.height)
                columns = map(torch.tensor, (own.boxes * scale, own.scores, own.kept))
                zooms.append(float(rule(record.width * scale, record.height * scale, *columns)))
            print(f"enlarged: {np.mean(np.array(zooms) > 1):.0%} of the photos get a closer look")


if __name__ == "__main__":
    main()
