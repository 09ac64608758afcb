"""Teach a model the classes that its training hid, from a few boxes of each, and print the table of docs/teach.md.

The boxes are drawn at random from the training images, once for each seed. Other objects in their images have no box,
not even those of the same class. AP is COCO's at IoU 0.5, on the test images of the model's own data.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import mmunkad
from mmunkad.apis.detector import OpenSetDetector
from mmunkad.cli.main import plain_errors
from mmunkad.datasets.classes import join
from mmunkad.datasets.task import load_task
from mmunkad.engine.loader import ImageLoader
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.truth import Truth
from mmunkad.models.detector import Batch, OpenSetFasterRCNN
from mmunkad.models.outputs import NetworkOutputs
from mmunkad.models.rules.base import known_detections
from mmunkad.report.table import ClassTable
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageSet

Detect = Callable[
    [Batch, Sequence[Tensor], NetworkOutputs], Any
]  # from the trunk's maps and the trained heads' outputs


def drawn(train: ImageSet, labels: Sequence[int], count: int, seed: int) -> ImageSet:
    """The images with `count` boxes of each of `labels`, and no other box."""
    truth, chosen = Truth.of(train), np.zeros(sum(len(image.labels) for image in train.images), bool)
    for label in labels:
        rows = np.flatnonzero((truth.labels == label) & ~truth.difficult & ~truth.crowd)
        chosen[np.random.RandomState([seed, label]).permutation(rows)[:count]] = True
    images = []
    for index in np.unique(truth.images[chosen]):
        record, own = train.images[index], chosen[truth.images == index]
        fields: dict = {key: getattr(record, key)[own] for key in ("boxes", "labels", "difficult", "crowd")}
        images.append(replace(record, **fields))
    return replace(train, images=tuple(images))


def taught(detector: OpenSetDetector, lessons: Sequence[ImageSet]) -> Detect:
    for examples in lessons:
        detector = detector.teach(examples)
    model: Any = detector.model
    model.backbone = None  # all share the first model's
    return lambda batch, x, trained: model.postprocess(model.with_taught(x, trained, batch.sizes), batch.views)[0]


@torch.no_grad()
def nearest_examples(loader: ImageLoader, examples: ImageSet) -> Detect:
    """The baseline: the cosine of a trained box to its class's nearest example, times how well placed the box is."""
    model, embed, vectors = loader.model, loader.model.roi_head.bbox_roi_extractor.embeddings, []
    for index, (inputs, (view,)) in loader.batches(loader.dataset(examples), "examples"):
        vectors.append(
            embed(
                model.extract_feat(inputs),
                torch.tensor(view.to_input(examples.images[index].boxes), device=model.device)[None],
            )
        )
    centres, labels = torch.cat(vectors, 1)[0].cpu(), torch.tensor(Truth.of(examples).labels)

    def detect(batch: Batch, x: Sequence[Tensor], trained: NetworkOutputs) -> Any:
        rois = replace(model.per_image(trained, batch.views)[0], num_known=examples.num_known)
        cosines = embed(x, trained.boxes[:, : len(rois.boxes), 0])[0].cpu() @ centres.T
        scores = torch.stack([(cosines * (labels == label)).amax(1) for label in range(examples.num_known)], 1)
        quality = rois.objectness.sigmoid().sqrt() * (1 if rois.fit is None else rois.fit)
        return known_detections(rois, scores**4 * quality[:, None], model.roi_head.test_cfg)

    return detect


def untaught(model: OpenSetFasterRCNN) -> Detect:
    def detect(batch: Batch, _: Sequence[Tensor], trained: NetworkOutputs) -> Any:
        found = model.postprocess(trained, batch.views)[0]
        return found[found.labels < model.num_known]

    return detect


def figures(found: list[ImageDetections], images: ImageSet, old: int) -> list[float]:
    """The new classes' AP50, precision and recall at the model's thresholds; and the old classes' AP50."""
    table = ClassTable.of(images, Matching(Truth.of(images), Detections.from_images(found)))
    ap50, correct = table.coco["AP_50"][:-1], 100 * table.correct[old:-1].sum()
    shares = [correct / max(total[old:-1].sum(), 1) for total in (table.found, table.objects)]
    return [ap50[old:].mean(), *shares, ap50[:old].mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a run of `mmunkad train --hide`")
    parser.add_argument("--boxes", type=int, nargs="+", default=[1, 3, 10, 30], help="of each class")
    parser.add_argument("--ways", nargs="+", choices=["teach", "in turn", "nearest"], default=["teach", "nearest"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--images", type=int, help="score only the first so many test images")
    args = parser.parse_args()
    with plain_errors():
        detector = mmunkad.OpenSetDetector(args.model)
        data, old = json.loads(detector.loaded.record.config)["data"], len(detector.known)
        task = load_task(data["voc_coco"], data["path"], seed=data["seed"])
        test = task.tests.get("closed") or task.tests["test"]
        classes = list(dict.fromkeys([*detector.known, *task.train.known]))
        train, test = (
            join(own.name, [own], classes) for own in (task.train, replace(test, images=test.images[: args.images]))
        )
        loader, new = ImageLoader(detector.model, detector.loaded.cfg), range(old, len(classes))

        rows: dict[tuple[str, int], list[Detect]] = {("untaught", 0): [untaught(detector.model)]}
        for way, count, seed in ((w, c, s) for w in args.ways for c in args.boxes for s in range(args.seeds)):
            lessons = [
                drawn(train, own, count, seed) for own in ([[label] for label in new] if way == "in turn" else [new])
            ]
            detect = nearest_examples(loader, lessons[0]) if way == "nearest" else taught(detector, lessons)
            rows.setdefault((way, count), []).append(detect)
        found: dict[Detect, list[ImageDetections]] = {detect: [] for own in rows.values() for detect in own}
        with torch.no_grad():
            for _, batch in loader.batches(loader.dataset(test), "scoring"):
                x = detector.model.extract_feat(batch.inputs)
                trained = detector.model.heads(x, batch.sizes)
                for detect, own in found.items():
                    own.append(ImageDetections.of(detect(batch, x, trained)))

        print(f"| | boxes | AP50 | precision | recall | old classes' AP50 | AP50 of each seed |\n|---{'|---:' * 6}|")
        for (way, count), seeds in rows.items():
            each = np.array([figures(found[detect], test, old) for detect in seeds])
            cells = [*(f"{value:.1f}" for value in each.mean(0)), ", ".join(f"{value:.1f}" for value in each[:, 0])]
            print(f"| {way} | {count} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
