import json
import subprocess
import sys

import pytest

from mmunkad.cli.main import main

BOX = [10, 10, 40, 40]
XML = """<annotation><filename>{0}.jpg</filename><size><width>100</width><height>100</height></size><object>
<name>cat</name><bndbox><xmin>11</xmin><ymin>11</ymin><xmax>51</xmax><ymax>51</ymax></bndbox></object></annotation>"""
VOC = ["--voc-coco", "."]
OWN = ["--data", "coco/annotations/instances_val2017.json"]


def write_coco(root, split, categories):
    """`categories` gives, by image id, the category of the image's one box."""
    (root / "coco" / split).mkdir(parents=True)
    (root / "coco/annotations").mkdir(exist_ok=True)
    content = {
        "images": [{"id": i, "file_name": f"{i:012}.jpg", "width": 100, "height": 100} for i in categories],
        "categories": [{"id": 17, "name": "cat"}, {"id": 24, "name": "zebra"}],
        "annotations": [{"id": i, "image_id": i, "category_id": c, "bbox": BOX} for i, c in categories.items() if c],
    }
    (root / f"coco/annotations/instances_{split}.json").write_text(json.dumps(content))


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """Annotations and no image files: three VOC cats, and in COCO two zebras and a cat."""
    voc, stems = tmp_path / "VOCdevkit/VOC2007", ["000001", "000002", "000003"]
    for folder in ("Annotations", "ImageSets/Main", "JPEGImages"):
        (voc / folder).mkdir(parents=True)
    for stem in stems:
        (voc / f"Annotations/{stem}.xml").write_text(XML.format(stem))
    (voc / "ImageSets/Main/test.txt").write_text("\n".join(stems))
    write_coco(tmp_path, "val2017", {1: 24, 2: 24, 3: 17})
    monkeypatch.chdir(tmp_path)
    return tmp_path


def named(file_name, category_name):
    return {"file_name": file_name, "category_name": category_name}


@pytest.fixture
def score(root):
    def score(entries, *options):
        (root / "found.json").write_text(json.dumps([{"bbox": BOX, "score": 0.9} | entry for entry in entries]))
        main(["evaluate", "--detections", "found.json", "--json", "out/result.json", *options])
        return json.loads((root / "out/result.json").read_text())

    return score


def test_one_results_file_serves_every_benchmark_set(score, capsys):
    entries = [named("000001.jpg", "cat"), named("000003.jpg", "cat")]
    entries += [named("val2017/000000000001.jpg", "unknown"), named("val2017/000000000002.jpg", "cat")]
    result = score(entries, *VOC, "--set", "wr1")
    assert [result[key] for key in ("closed_images", "wild_images", "U_recall", "WI_no_rej", "A_OSE")] == [
        2,
        2,
        50,
        100,
        1,
    ]
    printed = capsys.readouterr()
    assert result["image_set"] in printed.out and "1 detection on other images" in printed.err
    assert score(entries, *VOC, "--set", "closed")["TP_c"] == 2
    assert score(entries, *VOC, "--set", "coco", "--protocol", "coco")["U_AR_100"] == 50


def test_train2017_gives_the_papers_wr1(root, score):
    write_coco(root, "train2017", {5: 24, 6: None, 7: 17, 30000: 24})
    result = score([named("000000000005.jpg", "unknown"), named("000000000006.jpg", "cat")], *VOC, "--set", "wr1")
    assert "train2017" in result["image_set"]
    assert [result[key] for key in ("wild_images", "U_recall", "FP_o")] == [2, 100, 1]


@pytest.mark.parametrize("data", [VOC, ["--data", "VOCdevkit/VOC2007", *OWN, "--known", "cat"]])
def test_an_image_list_counts_a_repeated_id_once(root, score, data):
    (root / "split.txt").write_text("000001\n000000000002\n000001\n")
    entries = [named("000001.jpg", "cat"), named("000000000001.jpg", "cat"), named("000000000002.jpg", "unknown")]
    result = score(entries, *data, "--image-list", "split.txt", "--protocol", "owod")
    assert "split.txt" in result["image_set"]
    assert [result[key] for key in ("images", "mAP", "U_recall", "A_OSE")] == [2, 100, 100, 0]


def test_a_plain_coco_results_file(score):
    entries = [{"image_id": 1, "category_id": 81}, {"image_id": 2, "category_id": 81, "score": 0.1}]
    result = score(entries, *OWN, "--known", "cat", "--unknown-id", "81", "--score-thr", "0.5")
    assert [result[key] for key in ("score_thr", "U_recall", "U_AP")] == [0.5, 50, 100]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (OWN, "add --known"),
        ([*OWN, "--known", "cat", "--set", "wr1"], "use --split"),
        ([*VOC, "--split", "val"], "use --set"),
        ([*VOC, "--score-thr", "nan"], "give a number"),
        ([*VOC, "--json", "./found.json"], "would be overwritten"),
        ([*VOC, "--detections", "other.json"], "other.json: no such file"),
        (VOC, 'found.json: entry 0: image "stray.jpg" is not in WR1'),
    ],
)
def test_a_mistake_ends_with_one_line(score, options, message):
    with pytest.raises(SystemExit, match=message):
        score([named("stray.jpg", "cat")], *options)


def test_torch_is_not_imported(root):
    (root / "found.json").write_text("[]")
    script = """
import sys
from mmunkad.cli.main import main
import mmunkad.comparison.report
main(["evaluate", "--voc-coco", ".", "--detections", "found.json"])
print({"torch", "mmdet", "mmengine"} & set(sys.modules))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.endswith("set()\n")
