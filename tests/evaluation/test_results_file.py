import json

import pytest
from made_up import CAT, DOG, UNKNOWN, ZEBRA, image, image_set

from mmunkad.errors import UserError
from mmunkad.evaluation.results_file import ReadingOptions, read_results

IMAGES = image_set(
    image("000001.jpg", image_id="000001", path="/voc/JPEGImages/000001.jpg"),
    image("day/a.jpg", image_id=1, path="/own/day/a.jpg"),
    image("night/a.jpg", image_id=2, path="/own/night/a.jpg"),
    image("night/b.jpg", image_id=3, path="/own/night/b.jpg"),
    image("000007.jpg", image_id="000007", path="/voc/JPEGImages/000007.jpg"),
    classes=("cat", "sofa", "zebra", "kite"),
    category_ids={17: CAT, 63: DOG, 24: ZEBRA},
)
ENTRY = {"file_name": "000001.jpg", "category_name": "cat", "bbox": [1, 2, 3, 4.5], "score": 0.5}


@pytest.fixture
def read(tmp_path):
    def read(*changes, images=IMAGES, **options):
        entries = [{key: value for key, value in (ENTRY | change).items() if value is not None} for change in changes]
        (tmp_path / "found.json").write_text(json.dumps(entries))
        all_images = options.pop("all_images", tuple)
        return read_results(tmp_path / "found.json", images, ReadingOptions(**options), all_images)

    return read


def test_a_box_is_x_y_width_height(read):
    found, left_out = read({})
    assert (found.boxes.tolist(), found.scores.tolist(), left_out) == ([[1, 2, 4, 6.5]], [0.5], [])


def test_an_empty_list_is_no_detections(read):
    assert read()[0].boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"image_id": 3}, 0),
        ({"file_name": "JPEGImages/000001.jpg"}, 0),
        ({"file_name": "/elsewhere/000001.jpg"}, 0),
        ({"file_name": "own\\night\\a.jpg"}, 2),
        ({"file_name": "./b.jpg"}, 3),
        ({"file_name": None, "image_id": 2}, 2),
        ({"file_name": None, "image_id": "000001"}, 0),
        ({"file_name": None, "image_id": 7}, 4),
    ],
)
def test_ties_to_the_image(read, change, expected):
    assert read(change)[0].images.tolist() == [expected]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"category_id": 63}, CAT),
        ({"unknown": True}, UNKNOWN),
        ({"category_name": "unknown"}, UNKNOWN),
        ({"category_name": "kite"}, UNKNOWN),
        ({"category_name": "couch"}, DOG),
        ({"category_name": None, "category_id": 63}, DOG),
        ({"category_name": None, "category_id": 24}, UNKNOWN),
        ({"category_name": None, "category_id": 0}, UNKNOWN),
    ],
)
def test_ties_to_the_class(read, change, expected):
    assert read(change, unknown_id=0)[0].labels.tolist() == [expected]


def test_a_known_class_may_be_called_unknown(read):
    images = image_set(*IMAGES.images, classes=("cat", "unknown"))
    found, _ = read(*({"category_name": "unknown", "unknown": flag} for flag in (False, True)), images=images)
    assert found.labels.tolist() == [1, UNKNOWN]


def test_kept_outranks_the_score_threshold(read):
    found, _ = read({}, {"score": 0.4}, {"score": 0.4, "kept": True}, {"kept": False}, score_thr=0.5)
    assert found.kept.tolist() == [True, False, True, False]


def test_other_images_of_the_data_are_left_out(read):
    options = {"all_images": lambda: [*IMAGES.images, image("c.jpg", image_id=7)]}
    found, left_out = read({"file_name": "c.jpg"}, {}, **options)
    assert (found.images.tolist(), left_out) == ([0], ["1 detection on other images of the data left out"])
    with pytest.raises(UserError, match="no detection is on an image of the set"):
        read({"file_name": "c.jpg"}, **options)
    with pytest.raises(UserError, match=r"image_id 7 may be 000007\.jpg or c\.jpg"):
        read({"file_name": None, "image_id": 7}, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"file_name": "c.jpg"}, 'image "c.jpg" is not in the set'),
        ({"file_name": "dusk/b.jpg"}, 'image "dusk/b.jpg" is not in the set'),
        ({"file_name": "a.jpg"}, "may be day/a.jpg or night/a.jpg; put its folder in file_name"),
        ({"file_name": "train/000001.jpg"}, '"000001.jpg" and "train/000001.jpg" both fit'),
        ({"file_name": None, "image_id": 1}, "image_id 1 may be 000001.jpg or day/a.jpg; add file_name"),
        ({"file_name": None, "image_id": [1]}, '"image_id" is [1]'),
        ({"file_name": None}, "names no image"),
        ({"category_name": "zebar"}, 'class "zebar" is not in this data; did you mean "zebra"?'),
        ({"category_name": "zebra", "unknown": False}, "add it to --known"),
        ({"category_name": None, "category_id": 81}, "category_id 81 is not in this data"),
        ({"category_name": None}, "names no class"),
        ({"score": float("nan")}, '"score" on image 000001.jpg is NaN'),
        ({"score": "0.5"}, '"score" on image 000001.jpg is "0.5"'),
        ({"score": None}, "missing"),
        ({"bbox": [0, 0, float("nan"), 1]}, '"bbox" on image 000001.jpg is [0, 0, NaN, 1]'),
        ({"bbox": [0, 0, -1, 1]}, "no negative size"),
        ({"bbox": [0, 0, 1]}, "write [x, y, width, height]"),
        ({"bbox": 4}, "write [x, y, width, height]"),
        ({"kept": "false"}, '"kept" is "false"; write true or false'),
    ],
)
def test_a_bad_entry_is_named(read, change, message):
    with pytest.raises(UserError, match=r"found\.json: entry 1: ") as raised:
        read({}, change)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"[{", "not valid JSON"), (b"\x80\x04", "not valid JSON"), (b"{}", "not a list"), (b"[3]", "entry 0: is 3")],
)
def test_a_file_of_another_kind_is_refused(tmp_path, content, message):
    (tmp_path / "found.json").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_results(tmp_path / "found.json", IMAGES)
