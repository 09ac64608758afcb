import json

import pytest
import yaml
from exports import (
    ALL,
    TRAIN,
    VAL,
    as_coco,
    as_cvat,
    as_labelme,
    as_voc,
    as_yolo,
    coco,
    contents,
    cvat,
    labels,
    picture,
    pictures,
    put,
    xml,
    xmls,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree
from PIL import Image
from pycocotools.coco import COCO

from mmunkad.datasets.formats.source import Box
from mmunkad.datasets.task import read_data_set
from mmunkad.datasets.writers import WRITERS, write_data_set
from mmunkad.errors import UserError

NEW = '<b>мяч & "球"</b>'
ADDED = {"a.jpg": [Box("", NEW, (60, 10, 80, 30))], "empty.jpg": [Box("", "dog", (5, 5, 25, 45))]}
WANTED = ALL | {"a": [*ALL["a"], (NEW, 60, 10, 80, 30)], "empty": [("dog", 5, 5, 25, 45)]}
EXPORTS = {"coco": as_coco, "voc": as_voc, "yolo": as_yolo, "cvat": as_cvat, "labelme": as_labelme}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_holds(folder, wanted, slack=0):
    data_set = read_data_set(folder)
    assert all(image.path.is_relative_to(folder) for image in data_set.images.images)
    found = contents(data_set.images)
    assert {stem: [box[0] for box in own] for stem, own in found.items()} == {
        s: [b[0] for b in own] for s, own in wanted.items()
    }
    for stem, boxes in wanted.items():
        assert [box[1:] for box in found[stem]] == [pytest.approx(box[1:], abs=slack + 0.01) for box in boxes]
    return data_set


@pytest.mark.parametrize("target", [None, *WRITERS])
@pytest.mark.parametrize("own", EXPORTS)
def test_every_format_is_written_in_every_format(tmp_path, own, target):
    path = EXPORTS[own](tmp_path / "export", ALL)
    before = files(tmp_path / "export")
    written = write_data_set(path, ADDED, tmp_path / "out", target)
    assert written.added == 2 and written.format.lower().startswith(target or own)
    assert_holds(tmp_path / "out", WANTED, slack=int(target == "voc" != own))  # VOC has no room for the last pixel
    assert files(tmp_path / "export") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export", "out"]


def split_coco(root):
    for split, data, first in (("train", TRAIN, 10), ("val", VAL, 50)):
        pictures(root / split, data)
        content = coco(data, first=first, info={"year": 2020})
        content["annotations"][0] |= {"segmentation": [[10, 5, 40, 5, 40, 25]], "attributes": {"colour": "black"}}
        put(root / f"annotations/instances_{split}.json", content)
    return root


@pytest.mark.parametrize("target", WRITERS)
def test_splits_stay(tmp_path, target):
    write_data_set(split_coco(tmp_path / "export"), ADDED, tmp_path / "out", target)
    splits = assert_holds(tmp_path / "out", WANTED, slack=1).splits
    assert splits == {"train": {f"{stem}.jpg" for stem in TRAIN}, "val": {f"{stem}.jpg" for stem in VAL}}


def test_coco_keeps_ids_masks_and_attributes(tmp_path):
    write_data_set(split_coco(tmp_path / "export"), ADDED, tmp_path / "out")
    old, new = (
        {s: COCO(tmp_path / top / f"annotations/instances_{s}.json") for s in ("train", "val")}
        for top in ("export", "out")
    )
    for split in old:
        assert new[split].imgs == old[split].imgs and new[split].dataset["info"] == {"year": 2020}
        assert all(new[split].anns[key] == box for key, box in old[split].anns.items())
        assert new[split].cats == old[split].cats | {52: {"id": 52, "name": NEW, "supercategory": ""}}
    added = [box for key, box in new["train"].anns.items() if key not in old["train"].anns]
    assert [(box["id"], box["image_id"], box["category_id"], box["area"]) for box in added] == [
        (51, 10, 52, 400),
        (52, 12, 11, 800),
    ]


def test_cvat_keeps_its_other_shapes_and_declares_the_new_label(tmp_path):
    polygon = '<polygon label="cat" points="1,1;9,1;9,9"><attribute name="age">3</attribute></polygon>'
    pictures(tmp_path / "export/images", {"a": []})
    put(tmp_path / "export/annotations.xml", cvat({"": {"a": [polygon]}}))
    write_data_set(tmp_path / "export", {"a.jpg": ADDED["a.jpg"]}, tmp_path / "out")
    root = etree.parse(tmp_path / "out/annotations.xml")
    assert root.findtext("image/polygon[@points='1,1;9,1;9,9']/attribute") == "3"
    assert root.xpath("meta/task/labels/label/name/text()") == ["cat", "dog", NEW]


def test_voc_gets_a_file_for_an_image_with_none_and_a_line_in_its_label_map(tmp_path):
    root = tmp_path / "export"
    pictures(root / "JPEGImages", TRAIN)
    xmls(root / "Annotations", {stem: boxes for stem, boxes in TRAIN.items() if boxes})
    put(root / "ImageSets/Main/train.txt", "\n".join(TRAIN))
    put(root / "labelmap.txt", "background:0,0,0::\ncat:9,9,9::\ndog:8,8,8::")
    picture(root / "SegmentationClass/a.png")
    write_data_set(root, ADDED, tmp_path / "out")
    assert_holds(tmp_path / "out", {stem: WANTED[stem] for stem in TRAIN})
    assert (tmp_path / "out/labelmap.txt").read_text("utf-8").splitlines()[1:] == [
        "cat:9,9,9::",
        "dog:8,8,8::",
        f"{NEW}:3,0,1::",
    ]
    assert (tmp_path / "out/SegmentationClass/a.png").is_file()


def test_a_yolo_copy_leads_to_itself_and_not_to_the_original(tmp_path):
    root = tmp_path / "export"
    for split, data in (("train", TRAIN), ("val", VAL)):
        pictures(root / "images" / split, data)
        labels(root / "labels" / split, {stem: boxes for stem, boxes in data.items() if boxes})
    put(root / "val.txt", f"{root}/images/val/é.1.jpg\n")
    put(root / "data.yaml", f"path: {root}\ntrain: images/train\nval: val.txt\nnc: 2\nnames: [cat, dog]\nversion: 3\n")
    before = files(root)
    write_data_set(root, ADDED, tmp_path / "out")
    assert files(root) == before
    assert_holds(tmp_path / "out", WANTED)
    config = yaml.safe_load((tmp_path / "out/data.yaml").read_bytes())
    assert config == {"train": "images/train", "val": "val.txt", "nc": 3, "names": ["cat", "dog", NEW], "version": 3}
    assert (tmp_path / "out/val.txt").read_text("utf-8") == "./images/val/é.1.jpg\n"
    assert (tmp_path / "out/labels/train/empty.txt").is_file()


def test_labels_that_a_yaml_names_elsewhere_are_never_written_to(tmp_path):
    pictures(tmp_path / "far/away/images", ALL)
    labels(tmp_path / "far/away/labels", ALL)
    path = put(tmp_path / "project/data.yaml", f"train: {tmp_path}/far/away/images\nnames: [cat, dog]\n")
    before = files(tmp_path / "far")
    write_data_set(path, ADDED, tmp_path / "out")
    assert files(tmp_path / "far") == before
    assert_holds(tmp_path / "out", WANTED)


@pytest.mark.parametrize(
    ("task", "old", "new"),
    [
        ("task: segment", "0 .1 .1 .5 .1 .3 .9", [2, 0.6, 0.2, 0.8, 0.2, 0.8, 0.6, 0.6, 0.6]),
        ("kpt_shape: [1, 3]", "0 .5 .5 .2 .2 .5 .5 2", [2, 0.7, 0.4, 0.2, 0.4, 0, 0, 0]),
    ],
)
def test_a_new_yolo_row_has_the_form_of_the_others(tmp_path, task, old, new):
    picture(tmp_path / "export/images/a.jpg")
    put(tmp_path / "export/labels/a.txt", old)
    put(tmp_path / "export/data.yaml", f"train: images\nnames: [cat, dog]\n{task}\n")
    write_data_set(tmp_path / "export", {"a.jpg": ADDED["a.jpg"]}, tmp_path / "out")
    first, second = (tmp_path / "out/labels/a.txt").read_text().splitlines()
    assert first == old and list(map(float, second.split())) == new


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_are_turned_back_where_the_labels_ignore_exif(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture(tmp_path / "export/a.jpg", exif=exif)
    put(tmp_path / "export/a.xml", xml("a", [("cat", 60, 5, 90, 25)]))
    write_data_set(tmp_path / "export", {"a.jpg": [Box("", "dog", (5, 60, 20, 90))]}, tmp_path / "out")
    assert contents(read_data_set(tmp_path / "out").images)["a"][1] == ("dog", 5, 60, 20, 90)


def test_images_of_one_name_stay_apart_and_crowds_are_no_objects(tmp_path):
    for split in ("train", "val"):
        picture(tmp_path / f"export/{split}/a.jpg")
        content = coco({"a": ALL["a"]})
        content["annotations"][1]["iscrowd"] = 1
        put(tmp_path / f"export/{split}/boxes.json", content)
    written = write_data_set(tmp_path / "export", {"val/a.jpg": ADDED["a.jpg"]}, tmp_path / "out", "labelme")
    assert_holds(tmp_path / "out", {"a": ALL["a"][:1], "a-2": WANTED["a"][::2]})
    assert "left out 2 boxes of crowds" in written.notes[1]


def test_a_box_that_is_there_already_is_not_added_again(tmp_path):
    added = {"a.jpg": [Box("", "cat", (11, 5, 40, 25)), *ADDED["a.jpg"] * 2]}
    assert write_data_set(as_coco(tmp_path / "export", ALL), added, tmp_path / "out").added == 1
    assert len(json.loads((tmp_path / "out/boxes.json").read_text())["annotations"]) == 5


def test_only_a_new_folder_is_written(tmp_path):
    path = as_voc(tmp_path / "export", ALL)
    put(tmp_path / "mine/notes.txt", "mine")
    for out, added, problem in (
        (tmp_path / "mine", ADDED, "is there already"),
        (path / "new", ADDED, "would become part of"),
        (tmp_path / "out", {"gone.jpg": ADDED["a.jpg"]}, 'no longer has the image "gone.jpg"'),
    ):
        before = files(tmp_path)
        with pytest.raises(UserError, match=problem):
            write_data_set(path, added, out)
        assert files(tmp_path) == before


@settings(max_examples=25)
@given(
    target=st.sampled_from(sorted(WRITERS)),
    name=st.text(st.characters(categories=["Lu", "Ll", "Nd", "P", "Sm"], max_codepoint=0x24F), min_size=1, max_size=8),
    corner=st.tuples(st.floats(0, 90), st.floats(0, 40)),
    sides=st.tuples(st.floats(1, 10), st.floats(1, 10)),
)
def test_any_name_and_box_come_back(tmp_path_factory, target, name, corner, sides):
    folder, corners = tmp_path_factory.mktemp("any"), (*corner, corner[0] + sides[0], corner[1] + sides[1])
    write_data_set(as_coco(folder / "export", ALL), {"empty.jpg": [Box("", name, corners)]}, folder / "out", target)
    assert_holds(folder / "out", ALL | {"empty": [(name, *corners)]}, slack=1.5 * (target == "voc"))
