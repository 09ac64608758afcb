"""`detect --save`, with a stand-in for the model."""

import csv

import numpy as np
import pytest
from exports import picture
from PIL import Image

from mmunkad.apis.detect_job import DetectJob
from mmunkad.apis.more_outputs import FORMS, save_more
from mmunkad.datasets.task import read_data_set
from mmunkad.runtime.photos import find_photos
from mmunkad.runtime.results import as_text
from mmunkad.structures.detections import ImageDetections

KNOWN = ["=1+1", "../up", "no"]
BOXES = np.float32([[4, 8, 24, 38], [0, 0, 10, 10], [30, 1, 50, 9], [9, 9, 19, 19], [1, 1, 5, 5]])
FOUND = ImageDetections(BOXES, np.float32([0.9, 0.8, 0.7, 0.6, 0.01]), np.array([0, 1, 2, 3, 0]), np.arange(5) < 4)


@pytest.fixture
def detect(tmp_path):
    for name in ("a.jpg", "a.png", "deep/@b.jpg"):
        picture(tmp_path / "photos" / name, (60, 40))

    def run(settings="", out=tmp_path / "out"):
        job = DetectJob(find_photos([tmp_path / "photos"]).paths, out, lambda _: FOUND, KNOWN, settings)
        return job.run(lambda: save_more(job, FORMS, ""))

    return run


def test_yolo_labels_are_read_back(detect, tmp_path):
    detect()
    images = read_data_set(tmp_path / "out/yolo").images
    assert images.classes == (*KNOWN, "unknown") and len(images.images) == 3
    for image in images.images:
        assert image.labels.tolist() == [0, 1, 2, 3]
        np.testing.assert_allclose(image.boxes, BOXES[:4], atol=0.01)


def test_crops_lie_in_their_folder_by_class(detect, tmp_path):
    detect()
    assert {path.name for path in (tmp_path / "out/crops").glob("[!.]*")} == {"_1_1", "___up", "no", "unknown"}
    assert len(list(tmp_path.glob("out/crops/**/*.jpg"))) == 12
    assert Image.open(tmp_path / "out/crops/_1_1/deep/@b.jpg.1.jpg").size == (20, 30)


def test_the_csv_has_every_detection_and_no_formula(detect, tmp_path):
    detect()
    rows = list(csv.DictReader((tmp_path / "out/detections.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 15 and [row["class"] for row in rows[:4]] == ["'=1+1", "'../up", "no", "unknown"]
    assert [float(rows[0][key]) for key in ("x1", "y1", "x2", "y2", "score")] == [4, 8, 24, 38, 0.9]


def test_what_a_spreadsheet_would_change_is_marked_as_text():
    assert all(
        as_text(name) == f"'{name}" for name in ("=A1", "+1", "-x.jpg", "@a", "\tx", "007", "1.5", "MAR1", "TRUE")
    )
    assert all(as_text(name) == name for name in ("cat", "black-queen", "ящик", "000001.jpg", "a/b 2.mp4"))


def test_corrected_labels_are_never_lost(detect, tmp_path):
    detect(out=tmp_path / "photos")
    (labels := tmp_path / "photos/yolo/labels/deep/@b.txt").write_text("corrected")
    assert detect(out=tmp_path / "photos").images == 3 and labels.read_text() == "corrected"
    assert detect("other settings", tmp_path / "photos").images == 3 and labels.read_text() != "corrected"
    assert (tmp_path / "photos/yolo.old-1/labels/deep/@b.txt").read_text() == "corrected"
