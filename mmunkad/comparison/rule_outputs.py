"""Every rule's detections from one run of the network. Its outputs are saved in parts, so the work resumes."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from mmunkad.cache.digests import digest, image_digests
from mmunkad.checkpoints.pth import load_pth, save_pth
from mmunkad.comparison.scoring import RuleDetections, RunDetections, open_set_key
from mmunkad.engine.loader import ImageLoader
from mmunkad.engine.sharing import progress_bar
from mmunkad.evaluation.detections import Detections
from mmunkad.models.objectness import foreground
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules import RejectionRule, share_network_runs
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageRecord, ImageSet, each_image_once

PART = 100  # images in a file


def saved_outputs(
    loader: ImageLoader, images: ImageSet, folder: Path, title: str, rule: RejectionRule
) -> Iterator[tuple[ImageRecord, RoIOutputs]]:
    """Run the network as `rule` needs it, on the images whose outputs are not in `folder` yet; then yield all."""
    contents = image_digests(record.path for record in images.images)
    files = [folder / f"{digest(contents[start : start + PART])}.pth" for start in range(0, len(contents), PART)]
    if missing := [index for index in range(len(contents)) if not files[index // PART].is_file()]:
        part = []
        for index, batch in loader.batches(loader.dataset(images, as_pixels=rule.perturbs_image), title, missing):
            part.append(vars(loader.model.roi_outputs(batch, rule)[0]))
            if len(part) == PART or index == len(contents) - 1:
                save_pth(files[index // PART], {"images": part})
                part = []
    outputs = (RoIOutputs(**fields) for file in files for fields in load_pth(file)["images"])
    return zip(images.images, outputs, strict=True)


def foreground_objectness(rois: RoIOutputs, record: ImageRecord) -> list[tuple[float, int]]:
    """For known and then unknown objects: the sum of the foreground proposals' objectness (eq. 15), and their count."""
    kinds = record.labels < rois.num_known, record.labels >= rois.num_known
    chosen = (rois.objectness[foreground(rois.proposals, torch.tensor(record.boxes[kind]))] for kind in kinds)
    return [(float(logits.sigmoid().sum()), len(logits)) for logits in chosen]


@torch.no_grad()
def run_detections(loader: ImageLoader, name: str, tests: dict[str, ImageSet], folder: Path) -> RunDetections:
    """`folder` must be this model's alone. A rule that perturbs the image is slow, and runs on the open set only."""
    head, open_key = loader.model.roi_head, open_set_key(tests)
    rules, open_images = dict(head.rules.items()), {image.path: image for image in tests[open_key].images}
    objectness, detections = {}, {}
    for applied in share_network_runs(rules):
        key, first = next(iter(applied.items()))
        title = key if first.perturbs_image else "outputs"
        sets = {open_key: tests[open_key]} if first.perturbs_image else tests
        images, found = each_image_once(sets), defaultdict[str, dict](dict)
        outputs = saved_outputs(loader, images, folder / title, f"{name}: {title}", first)
        for image, rois in progress_bar(outputs, f"{name}: rules", len(images.images)):
            if image.path in open_images and image.path not in objectness:
                objectness[image.path] = foreground_objectness(rois, open_images[image.path])
            for key, rule in applied.items():
                found[key][image.path] = ImageDetections.of(rule(rois, head.test_cfg))
        for key in applied:
            detections[key] = {
                set_key: Detections.from_images([found[key][image.path] for image in image_set.images])
                for set_key, image_set in sets.items()
            }
    points = {key: rule.operating_point(head.test_cfg) for key, rule in rules.items()}
    rows = [
        RuleDetections(key, detections[key], threshold, score_thr) for key, (score_thr, threshold) in points.items()
    ]
    averages = {open_key: np.array([objectness[path] for path in open_images])}
    return RunDetections(name, loader.cfg.recipe.method, tests, rows, averages)
