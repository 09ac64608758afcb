"""Known-class AP against MMDetection's `VOCMetric`, and the `coco` protocol against pycocotools."""

import json
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
import pytest
from made_up import noisy_detections, random_set
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import mmunkad
from mmunkad.datasets.benchmark import benchmark_set
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.protocols import evaluate
from mmunkad.structures.detections import ImageDetections


def voc_metric(images, found, eval_mode):
    import_module("mmunkad.register")
    from mmdet.evaluation import VOCMetric
    from torch import from_numpy

    metric = VOCMetric(eval_mode=eval_mode)
    metric.dataset_meta = {"classes": images.known}
    for index, record in enumerate(images.images):
        ignored, own = record.difficult | record.crowd, found[found.images == index]
        sample = {
            "gt_instances": {"bboxes": record.boxes[~ignored], "labels": record.labels[~ignored]},
            "ignored_instances": {"bboxes": record.boxes[ignored], "labels": record.labels[ignored]},
            "pred_instances": {"bboxes": own.boxes, "scores": own.scores, "labels": own.labels},
        }
        metric.process({}, [{part: {k: from_numpy(v) for k, v in arrays.items()} for part, arrays in sample.items()}])
    return metric.compute_metrics(metric.results)["mAP"]


def real_detections(images):
    """The shipped model's, in ten images. Scores become their ranks, since the references break ties in no set way."""
    samples = mmunkad.OpenSetDetector(device="cpu")([record.path for record in images.images[:10]], keep_all=True)
    found = Detections.from_images([ImageDetections.of(sample.pred_instances) for sample in samples])
    return replace(found, scores=found.scores.argsort().argsort() / len(found))


def assert_voc_parity(images, found):
    same = partial(pytest.approx, abs=1e-6)
    assert evaluate(images, found).metrics["mAP_all"] / 100 == same(voc_metric(images, found, "11points"))
    assert evaluate(images, found, "owod").metrics["mAP"] / 100 == same(voc_metric(images, found, "area"))


@pytest.mark.parametrize("seed", range(3))
def test_voc_metric_on_random_objects(seed):
    images = random_set(seed)
    assert_voc_parity(images, noisy_detections(images, seed))


def test_voc_metric_on_real_objects(sample):
    images = benchmark_set(sample, "closed")
    assert_voc_parity(images, noisy_detections(images, 0, per_image=40))
    assert_voc_parity(images, real_detections(images))


def assert_coco_parity(annotations, images, found):
    """`annotations` are in COCO's form, with labels as category ids."""
    truth = COCO()
    ids = [record.image_id for record in images.images]
    categories = [{"id": label} for label in range(images.num_known + 1)]
    truth.dataset = {
        "info": {},
        "images": [{"id": i} for i in ids],
        "categories": categories,
        "annotations": annotations,
    }
    truth.createIndex()
    columns = (column.tolist() for column in (found.images, found.boxes, found.scores, found.labels))
    results = [
        {"image_id": ids[image], "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score, "category_id": label}
        for image, (x1, y1, x2, y2), score, label in zip(*columns, strict=True)
    ]
    metrics = evaluate(images, found, "coco").metrics
    for prefix, labels in {"m": list(range(images.num_known)), "U_": [images.num_known]}.items():
        run = COCOeval(truth, truth.loadRes(results), "bbox")
        run.params.catIds = labels
        run.evaluate()
        run.accumulate()
        run.summarize()
        ours = [metrics[prefix + name] / 100 for name in ("AP", "AP_50", "AP_75", "AR_1", "AR_10", "AR_100")]
        np.testing.assert_allclose(ours, run.stats[[0, 1, 2, 6, 7, 8]], rtol=0, atol=1e-6)
        assert ours[0] > 0


@pytest.mark.parametrize("seed", range(2))
def test_pycocotools_on_random_objects(seed):
    images, annotations = random_set(seed), []
    for record in images.images:
        columns = (record.boxes.tolist(), record.labels.tolist(), (record.crowd | record.difficult).tolist())
        for (x1, y1, x2, y2), label, crowd in zip(*columns, strict=True):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": record.image_id, "category_id": min(label, images.num_known)}
                | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1, "iscrowd": crowd}
            )
    assert_coco_parity(annotations, images, noisy_detections(images, seed))


def test_pycocotools_on_real_objects(sample):
    images = benchmark_set(sample, "coco")
    annotations = json.loads((sample / "coco/annotations/instances_val2017.json").read_bytes())["annotations"]
    for annotation in annotations:
        annotation["category_id"] = min(images.category_ids[annotation["category_id"]], images.num_known)
    assert_coco_parity(annotations, images, noisy_detections(images, 0, per_image=40))
    assert_coco_parity(annotations, images, real_detections(images))
