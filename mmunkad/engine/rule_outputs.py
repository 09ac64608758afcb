"""Every rule's detections from one run of the network. Its outputs are saved in parts, so the work resumes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from mmunkad.cache.digests import digest, image_digests
from mmunkad.datasets.dataset import all_test_images
from mmunkad.engine.checkpoints import save_pth
from mmunkad.engine.passes import Feeder, progress_bar
from mmunkad.engine.safe_loading import load_pth
from mmunkad.evaluation.comparison import RuleDetections, RunDetections, open_set_key
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.metric import detection_arrays
from mmunkad.models.objectness import foreground
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules import ODINRule, RejectionRule
from mmunkad.structures.records import ImageRecord, ImageSet

PART = 100  # images in a file


def saved_outputs(
    feeder: Feeder, images: ImageSet, folder: Path, title: str, odin: Sequence[RejectionRule] = ()
) -> Iterator[tuple[ImageRecord, RoIOutputs]]:
    """Run the network on the images whose outputs are not in `folder` yet, then yield all of them."""
    contents = image_digests(record.path for record in images.images)
    files = [folder / f"{digest(contents[start : start + PART])}.pth" for start in range(0, len(contents), PART)]
    if missing := [index for index in range(len(contents)) if not files[index // PART].is_file()]:
        part = []
        for index, image, sample in feeder.inputs(feeder.dataset(images, live=bool(odin)), title, missing):
            part.append(vars(feeder.model.roi_outputs(image, sample, odin).to("cpu")))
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
def run_detections(feeder: Feeder, name: str, tests: dict[str, ImageSet], folder: Path) -> RunDetections:
    """`folder` must be this model's alone."""
    model, head, open_key = feeder.model, feeder.model.roi_head, open_set_key(tests)
    rules = dict(head.rules.items())
    odin = {key: rule for key, rule in rules.items() if isinstance(rule, ODINRule)}
    on_cpu = model.data_preprocessor.device.type == "cpu"
    passes = [("outputs", tests, {key: rule for key, rule in rules.items() if key not in odin})]
    passes += [(key, {open_key: tests[open_key]} if on_cpu else tests, {key: rule}) for key, rule in odin.items()]
    open_images = {image.path: image for image in tests[open_key].images}
    objectness, detections = {}, {}
    for title, sets, applied in passes:
        images, found = all_test_images(sets), defaultdict[str, dict](dict)
        own_pass = [odin[title]] if title in odin else []
        outputs = saved_outputs(feeder, images, folder / title, f"{name}: {title}", own_pass)
        for image, rois in progress_bar(outputs, f"{name}: rules", len(images.images)):
            if image.path in open_images and not own_pass:
                objectness[image.path] = foreground_objectness(rois, open_images[image.path])
            rois = rois.to(model.data_preprocessor.device)
            for key, rule in applied.items():
                found[key][image.path] = detection_arrays(rule(rois, head.test_cfg))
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
    return RunDetections(name, feeder.cfg.recipe.method, tests, rows, averages)
