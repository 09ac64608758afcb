import numpy as np
import pytest
from exports import as_coco

from mmunkad.datasets.task import load_image_set
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.truth import Truth
from mmunkad.report.mistakes import Pairs
from mmunkad.report.page import write_page
from mmunkad.report.table import ClassTable

CAT = "<b>cat $x^$"
A, B, C, D = ((x, 5, x + 20, 45) for x in (0, 25, 50, 75))


@pytest.fixture
def scored(tmp_path):
    """A cat is found, twice; a dog is called a cat; a second dog has only a low score; an owl is called unknown."""
    data = {"a": [(CAT, *A), ("dog", *B), ("dog", *C), ("owl", *D)], "empty": []}
    images = load_image_set([as_coco(tmp_path, data, [CAT, "dog", "owl"])], None, hide=["owl"])
    scores = np.array([0.9, 0.6, 0.8, 0.1, 0.7])
    found = np.array([A, A, B, C, D], np.float32), scores, np.array([0, 0, 0, 1, 2]), scores > 0.3
    matching = Matching(Truth.of(images), Detections.from_images([found]))
    return ClassTable.of(images, matching), matching


def test_the_table_by_hand(scored):
    table, _ = scored
    assert table.rows() == [
        (CAT, "1", "33.3", "100.0", "100.0", "100.0"),
        ("dog", "2", "-", "0.0", "50.5", "50.5"),  # 51 of COCO's 101 recall levels
        ("all known", "3", "33.3", "50.0", "75.2", "75.2"),
        ("unknown", "1", "100.0", "100.0", "100.0", "100.0"),
    ]
    assert str(table).endswith("0.50 unknown boxes an image, with an F1 of 100.0.")


def test_the_confusion_matrix_and_the_mistakes_by_hand(scored):
    pairs = Pairs.of(matching := scored[1])
    assert pairs.confusion(matching).tolist() == [[1, 0, 0, 0], [1, 0, 0, 1], [0, 0, 1, 0], [1, 0, 0, 0]]
    wrong_names, on_nothing, missed = pairs.worst(matching).values()
    assert (pairs.objects[wrong_names].tolist(), pairs.objects[missed].tolist()) == ([1], [2])
    assert matching.detections.scores[pairs.detections[on_nothing]].tolist() == [0.6]


def test_the_page_keeps_names_as_text(scored, tmp_path):
    write_page(*scored, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("data:image/jpeg") == 3 and "&lt;b&gt;cat" in page and CAT not in page


def test_no_object_and_no_detection_still_give_a_page(tmp_path):
    images = load_image_set([as_coco(tmp_path, {"empty": []})], None)
    matching = Matching(Truth.of(images), Detections.from_images([]))
    write_page(table := ClassTable.of(images, matching), matching, tmp_path / "report.html")
    assert table.means()["AP50"] is None and "all known" in (tmp_path / "report.html").read_text("utf-8")
