"""Results files of other detectors on users' own data, through `mmunkad evaluate`."""

import json

import pytest
from exports import ALL, as_coco, as_yolo, coco, labels, picture, put

from mmunkad.cli.main import main

CLASSES = ["cat", "dog", "owl"]


def perfect(data, **fields):
    return [
        {"file_name": f"{stem}.jpg", "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 0.9}
        | {key: field(name) for key, field in (fields or {"category_name": str}).items()}
        for stem, boxes in data.items()
        for name, x1, y1, x2, y2 in boxes
    ]


@pytest.fixture
def scored(tmp_path):
    def run(data, entries, *options, known="cat,dog"):
        files = ["--detections", put(tmp_path / "found.json", entries), "--json", tmp_path / "result.json"]
        main(list(map(str, ["evaluate", "--data", data, "--known", known, *files, *options])))
        return json.loads((tmp_path / "result.json").read_text())

    return run


def test_ultralytics_counts_classes_from_one(tmp_path, scored):
    entries = perfect(ALL, category_id=lambda name: CLASSES.index(name) + 1)
    assert scored(as_yolo(tmp_path / "two", ALL), entries)["mAP"] == pytest.approx(100)
    three = as_yolo(tmp_path / "three", ALL, CLASSES)  # the last class is never predicted
    with pytest.raises(SystemExit, match=r'"dog" \(counting from 0\) or "cat" \(counting from 1\).*--first-id'):
        scored(three, entries)
    assert [scored(three, entries, "--first-id", first)["mAP"] for first in (1, 0)] == pytest.approx([100, 0])
    assert scored(three, perfect(ALL, category_id=CLASSES.index))["mAP"] == pytest.approx(100)


def test_a_name_that_two_splits_share_needs_the_split(tmp_path, scored):
    splits = {"val": {"1": ALL["a"]}, "test": {"1": ALL["b b"], "2": ALL["a"]}}
    for split, data in splits.items():
        labels(tmp_path / "set/labels" / split, data)
        for stem in data:
            picture(tmp_path / "set/images" / split / f"{stem}.jpg")
    data = put(tmp_path / "set/data.yaml", "val: images/val\ntest: images/test\nnames: [cat, dog]")
    for options in ([], ["--split", "val"]):  # 2.jpg shows that these are not val's
        with pytest.raises(SystemExit, match=r"may be val/1\.jpg or test/1\.jpg.*--split"):
            scored(data, perfect(splits["test"]), *options)
    assert scored(data, perfect(splits["test"]), "--split", "test")["mAP"] == pytest.approx(100)


def test_an_id_that_two_splits_share_needs_the_split(tmp_path, scored):
    put(tmp_path / "set/val.json", coco({"a": ALL["a"]}))
    put(tmp_path / "set/test.json", coco({"b": ALL["b b"]}))
    entries = [{"image_id": 1, "category_id": 2, "bbox": [0, 10, 20, 20], "score": 1}]
    with pytest.raises(SystemExit, match=r"image_id 1 may be a\.jpg or b\.jpg"):
        scored(tmp_path / "set", entries)
    assert scored(tmp_path / "set", entries, "--split", "test")["mAP"] == pytest.approx(100)


def test_other_classes_can_be_dropped_and_empty_images_are_counted(tmp_path, scored, capsys):
    data, entries = as_coco(tmp_path / "set", ALL), perfect(ALL)
    entries += [entries[0] | {"category_name": "sofa", "unknown": False}]
    with pytest.raises(SystemExit, match="--drop-other-classes"):
        scored(data, entries)
    result = scored(data, entries, "--drop-other-classes")
    assert (result["mAP"], result["FP_c"], result["images_with_no_detection"]) == (pytest.approx(100), 0, 1)
    printed = capsys.readouterr()
    assert "1 with no detection" in printed.out and "dropped: sofa" in printed.err


def test_owod_counts_open_set_errors_down_to_ores_cut(tmp_path, scored):
    on_the_dog = {"file_name": "b b.jpg", "category_name": "cat", "bbox": [0, 10, 20, 20]}
    entries = [on_the_dog | {"score": score, "kept": score > 0.3} for score in (0.9, 0.2, 0.06, 0.04)]
    data = as_coco(tmp_path / "set", ALL)
    assert [scored(data, entries, "--protocol", name, known="cat")["A_OSE"] for name in ("owod", "unkad")] == [3, 1]


def test_dhamijas_precision_is_interpolated(tmp_path, scored):
    """A wrong name on the wild image, then two hits: open precision is 1/2 at recall 0.5, and 2/3 above it."""
    closed = as_coco(tmp_path / "closed", {"a": [("cat", 0, 0, 20, 20), ("cat", 50, 0, 70, 20)]}, ["cat"])
    wild = as_coco(tmp_path / "wild", {"b": [("dog", 0, 0, 20, 20)]})
    boxes = {"b": [("cat", 0, 0, 20, 20)], "a": [("cat", 0, 0, 20, 20), ("cat", 50, 0, 70, 20)]}
    entries = [entry | {"score": 0.9 - rank / 10} for rank, entry in enumerate(perfect(boxes))]
    result = scored(closed, entries, "--data", wild, "--protocol", "dhamija", known="cat")
    assert result["WI_0.5"] == pytest.approx(50)


@pytest.mark.parametrize("protocol", ["unkad", "coco"])
def test_a_crowded_image_is_scored_whole(tmp_path, scored, protocol):
    data = {"a": [("cat", x, y, x + 6, y + 3) for x in range(0, 96, 8) for y in range(0, 48, 4)]}
    assert scored(as_coco(tmp_path / "set", data), perfect(data), "--protocol", protocol)["mAP"] == pytest.approx(100)


def test_json_never_replaces_labels(tmp_path):
    labelled = as_coco(tmp_path / "set", ALL).rename(tmp_path / "set/result.json")
    command = ["evaluate", "--data", tmp_path / "set", "--known", "cat", "--detections", put(tmp_path / "d.json", [])]
    with pytest.raises(SystemExit, match="is an input"):
        main(list(map(str, [*command, "--json", labelled])))
    assert json.loads(labelled.read_text()) == coco(ALL)


def test_an_export_written_into_the_data_is_not_read_back(tmp_path, capsys):
    as_coco(tmp_path, ALL)
    for _ in range(2):
        main(["check", str(tmp_path), "--export", str(tmp_path / "all.json")])
        report = capsys.readouterr().out
        assert "4 boxes" in report and "listed twice" not in report
    assert "files that mmunkad wrote" in report
    main(["check", str(tmp_path / "all.json")])
    assert "4 boxes" in capsys.readouterr().out
