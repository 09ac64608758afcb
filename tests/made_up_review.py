"""What `discover` might have written, with no model."""

import numpy as np
from exports import ALL, as_coco

from mmunkad.datasets.task import load_image_set
from mmunkad.discovery.findings import FINDINGS, Origin, write_findings
from mmunkad.discovery.result import Discovery
from mmunkad.evaluation.detections import Detections

HOSTILE = "<img src=x onerror=document.title=1>"


def discovered(folder, copies=1):
    """Twelve boxes, `copies` times, on the images a, b b, empty and a hostile name; the classes are cat and dog.

    Boxes 0 to 5 are group 1, and 4 and 5 look unlike the rest. 6 and 7 are group 2, and look like 4 and 5.
    8 and 9 are missed cats. 10 and 11 are in no group, and 10 looks like 0.
    """
    data = as_coco(folder / "export", {stem: ALL[stem] for stem in ("a", "b b", "empty")} | {HOSTILE: []})
    images, count = load_image_set([data], None, "all"), 12 * copies
    looks = np.eye(6, dtype=np.float32)[[0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 0, 3]]
    boxes = np.array([[7 * row, 30, 7 * row + 20, 48] for row in range(12)], np.float32)
    labels, groups = np.array([2] * 8 + [0, 0, 2, 2]), np.array([0] * 6 + [1, 1] + [-1] * 4)
    found = Detections(
        np.arange(count) % 4,
        np.tile(boxes, (copies, 1)),
        np.linspace(0.9, 0.5, count, dtype=np.float32),
        np.tile(labels, copies),
        np.ones(count, bool),
    )
    discovery = Discovery(images, found, np.tile(groups, copies), np.tile(looks, (copies, 1)))
    write_findings(discovery, Origin(str(data), "unkad_plus", ["person"]), folder / "found" / FINDINGS)
    return folder / "found"
