"""The bookkeeping of `detect`, with a stand-in for the model."""

import json

import numpy as np
import pytest
from exports import as_yolo, picture

from mmunkad.apis.detect_job import DetectJob
from mmunkad.cli.main import main
from mmunkad.errors import UserError
from mmunkad.runtime.photos import find_photos
from mmunkad.runtime.saved_detections import SavedDetections
from mmunkad.structures.detections import ImageDetections


@pytest.fixture
def detect(tmp_path):
    """Runs a job on four photos, 10 to 13 pixels wide. Returns the widths that the model was given."""
    for width in range(10, 14):
        picture(tmp_path / f"photos/{width}.jpg", (width, 9))

    def run(settings="one", fails=None, out="out", **options):
        seen = []

        def model(image):
            if (width := image.shape[1]) in (fails or {}):
                raise fails[width]
            seen.append(width)
            return ImageDetections(np.array([[0.0, 0, width, 9]]), np.array([0.5]), np.array([0]), np.array([True]))

        DetectJob(find_photos([tmp_path / "photos"]).paths, tmp_path / out, model, ["cat"], settings, **options).run()
        return seen

    return run


def widths(path):
    return [entry["bbox"][2] for entry in json.loads(path.read_text())]


def test_it_carries_on_after_a_stop_and_with_new_photos(detect, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        detect(fails={12: KeyboardInterrupt})
    assert widths(tmp_path / "out/detections.json") == [10, 11]
    picture(tmp_path / "photos/09.jpg", (9, 9))
    assert detect() == [9, 12, 13] and detect() == []
    assert widths(tmp_path / "out/detections.json") == [9, 10, 11, 12, 13]
    assert not list((tmp_path / "out").glob("*old*"))


def test_other_settings_or_a_changed_photo_run_again_and_keep_the_old_results(detect, tmp_path):
    detect()
    picture(tmp_path / "photos/11.jpg", (21, 9))
    assert detect() == [21] and detect("two") == [10, 21, 12, 13]
    assert widths(tmp_path / "out/detections.old-1.json") == [10, 11, 12, 13]


def test_pictures_are_drawn_later_without_the_model(detect, tmp_path):
    detect(pictures=False)
    assert detect() == [] and len(list((tmp_path / "out").glob("*.boxes.jpg"))) == 4


def test_a_failure_costs_only_its_photo(detect, tmp_path, caplog):
    (tmp_path / "out/13.boxes.jpg").mkdir(parents=True)
    detect(fails={11: MemoryError})
    assert widths(tmp_path / "out/detections.json") == [10, 12, 13]
    assert "11.jpg: MemoryError" in caplog.text and "13.boxes.jpg: is a folder" in caplog.text
    assert detect() == [11]


def test_two_jobs_cannot_share_a_folder(detect, tmp_path):
    with SavedDetections.opened(tmp_path / "out", ""), pytest.raises(UserError, match="another detect"):
        detect()


def test_pictures_in_an_image_folder_join_neither_the_photos_nor_the_data_set(tmp_path, detect, capsys):
    assert detect(out="photos") == detect("two", out="photos") == [10, 11, 12, 13]
    as_yolo(tmp_path / "set", {"a": [("cat", 1, 2, 30, 40)]})
    detect(out="set/images")
    main(["check", str(tmp_path / "set")])
    assert "YOLO, 1 image (" in capsys.readouterr().out
