"""pycocotools' own matching, AP and AR, for the known classes and for unknown as one class."""

import io
from contextlib import redirect_stdout

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmunkad.evaluation.curves import class_mean
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import ranking
from mmunkad.evaluation.result import Figures
from mmunkad.evaluation.truth import Truth


def _as_coco(truth: Truth, things: Truth | Detections, key: str, values: np.ndarray) -> COCO:
    """Image ids follow the file names, because pycocotools breaks score ties by image id."""
    boxes = things.boxes.astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    columns = (truth.name_rank[things.images], things.labels, boxes, values)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": rank} for rank in range(len(truth.name_rank))],
        "categories": [{"id": label} for label in range(truth.num_known + 1)],
        "annotations": [
            {"id": number, "image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], key: value}
            for number, (image, label, box, value) in enumerate(rows, start=1)
        ],
    }
    coco.createIndex()
    return coco


def _most_objects(things: Truth | Detections) -> int:
    """The most of one class on one image."""
    return int(np.unique(np.column_stack([things.images, things.labels]), axis=0, return_counts=True)[1].max(initial=0))


def by_class(truth: Truth, detections: Detections) -> dict[str, np.ndarray]:
    """AP and AR, (K + 1,) each, with unknown last."""
    detections = detections[ranking(detections, truth)]
    with redirect_stdout(io.StringIO()):
        objects = _as_coco(truth, truth, "iscrowd", truth.crowd | truth.difficult)
        run = COCOeval(objects, _as_coco(truth, detections, "score", detections.scores), "bbox")
        run.params.areaRng, run.params.areaRngLbl = run.params.areaRng[:1], run.params.areaRngLbl[:1]
        if (most := _most_objects(truth)) > run.params.maxDets[-1]:  # AP is taken at the last of these caps
            run.params.maxDets = [*run.params.maxDets, max(most, _most_objects(detections))]
        run.evaluate()
        run.accumulate()
    precision, recall = (np.where(run.eval[key] < 0, np.nan, 100 * run.eval[key]) for key in ("precision", "recall"))
    ap = precision[..., 0, -1].mean(axis=1)  # (IoU 0.5 to 0.95, class)
    recalls = {f"AR_{cap}": recall[:, :, 0, index].mean(axis=0) for index, cap in enumerate(run.params.maxDets[:3])}
    return {"AP": ap.mean(axis=0), "AP_50": ap[0], "AP_75": ap[5]} | recalls


def score(truth: Truth, detections: Detections) -> Figures:
    each = by_class(truth, detections)
    known = {f"m{name}": class_mean(figures[:-1]) for name, figures in each.items()}
    return Figures(known | {f"U_{name}": figures[-1] for name, figures in each.items()}, each["AP"][:-1])
