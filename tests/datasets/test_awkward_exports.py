"""Exports that a reader can get wrong, through `mmunkad check`: each is read right, or refused with both answers."""

import base64
import json
import shutil
import zlib

import numpy as np
import pytest
from exports import (
    ALL,
    as_coco,
    as_cvat,
    as_labelme,
    as_voc,
    as_yolo,
    coco,
    cvat,
    labelme,
    labels,
    picture,
    pictures,
    put,
    shape,
    xml,
    xmls,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as masks

from mmunkad.cli.main import main

DOG = ("dog", 20, 10, 60, 40)
MOVED = ("dog", 30, 15, 70, 45)
ROW = "0 0.4 0.5 0.4 0.6"
YAML = "train: images/train\nnames: [dog]\n"
PHOTO = object()
WRITERS = [as_coco, as_voc, as_yolo, as_labelme, as_cvat]


def one(stem="a", box=DOG, name=None, **annotation):
    data = coco({stem: [box]}, ["dog"])
    data["images"][0]["file_name"] = name or f"{stem}.jpg"
    data["annotations"][0] = {k: v for k, v in (data["annotations"][0] | annotation).items() if v is not None}
    return data


def yolo(row=ROW, yaml=YAML):
    return {"data.yaml": yaml, "labels/train/a.txt": row, "images/train/a.jpg": PHOTO}


def encoded_mask():
    pixels = np.zeros((50, 100), np.uint8, order="F")
    pixels[10:40, 20:60] = 1
    return {"size": [50, 100], "counts": masks.encode(pixels)["counts"].decode()}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is PHOTO:
            Image.new("RGB", (100, 50), zlib.crc32(name.encode()) % 2**24).save(root / name)
        elif isinstance(content, bytes):
            (root / name).write_bytes(content)
        else:
            put(root / name, content)
    return root


def exported(path, out):
    """Each image's boxes as `check --export` gives them."""
    main(["check", str(path), "--export", str(out)])
    data = json.loads(out.read_text())
    names, found = (
        {item["id"]: item["name"] for item in data["categories"]},
        {item["id"]: [] for item in data["images"]},
    )
    for item in data["annotations"]:
        x, y, width, height = item["bbox"]
        name = "crowd" if item["iscrowd"] else names[item["category_id"]]
        found[item["image_id"]].append((name, *(round(value, 1) for value in (x, y, x + width, y + height))))
    return {item["file_name"]: found[item["id"]] for item in data["images"]}


def with_shape(*shapes):
    return {"a.json": labelme("a.jpg", list(shapes)), "a.jpg": PHOTO}


def with_element(*elements):
    return {"annotations.xml": cvat({"": {"a": elements}}, ["dog"]), "images/a.jpg": PHOTO}


A, AB = {"a.jpg": PHOTO}, {"images/a.jpg": PHOTO, "images/b.jpg": PHOTO}
CVAT_MASK = {"iscrowd": 1, "segmentation": encoded_mask(), "attributes": {"occluded": False}}
ROTATION = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes></object>"
CHINESE = '<?xml version="1.0" encoding="GB2312"?>' + xml("a", [DOG]).replace("<object>", "<object><pose>正面</pose>")
READ_RIGHT = {  # the files, how many dogs they hold, and what the report has to say
    "mask from CVAT": ({"a.json": one(**CVAT_MASK), **A}, 1, "every mask as a crowd"),
    "rotated COCO": ({"a.json": one(bbox=[25, 5, 30, 40], attributes={"rotation": 270}), **A}, 1, "rotated"),
    "rotated VOC": ({"a.xml": xml("a", [("dog", 25, 5, 55, 45)]).replace("</object>", ROTATION), **A}, 1, "rotated"),
    "polygon alone": ({"a.json": one(bbox=None, segmentation=[[20, 10, 30, 10, 30, 20], [60, 40] * 3]), **A}, 1, ""),
    "mask alone": ({"a.json": one(bbox=[], segmentation=encoded_mask()), **A}, 1, ""),
    "named like COCO's extras": ({"panoptic_cam.json": one(), "stuffed.json": one("b"), **AB}, 2, ""),
    "COCO's extras": ({"instances_x.json": one(), "stuff_x.json": one(box=MOVED), **A}, 1, "stuff_x.json"),
    "upper case": ({"train.json": one(), "VAL.JSON": one("b"), **AB}, 2, "val 1"),
    "deep JSON": ({"train.json": one(), "val/x/y/boxes.json": one("b"), "val/x/b.jpg": PHOTO, **A}, 2, "val 1"),
    "one JSON an image": ({"ann/a.json": one(), "ann/b.json": one("b"), **AB}, 2, "splits: none"),
    "URL": ({"r.json": one(name="http://host/x/a%20b.jpg?token=1"), "images/a b.jpg": PHOTO}, 1, ""),
    "Windows' case": ({"r.json": one(name="Photos\\A.JPG"), "photos/a.jpg": PHOTO}, 1, ""),
    "macOS's accents": ({"r.json": one(name="caf\u00e9.jpg"), "cafe\u0301.jpg": PHOTO}, 1, ""),
    "a name in two splits": (
        {"annotations/train.json": one(), "annotations/val.json": one(), "images/a.jpg": PHOTO, "valid/a.jpg": PHOTO},
        2,
        "2 images",
    ),
    "thumbnails": ({"r.json": one(), "images/a.jpg": PHOTO, "thumbs/a.jpg": PHOTO}, 1, "thumbs/a.jpg"),
    "masks": ({"Annotations/a.xml": xml("a", [DOG]), "JPEGImages/a.jpg": PHOTO, "Seg/a.png": PHOTO}, 1, "Seg/a.png"),
    "test tubes": (
        {"beaker/a.xml": xml("a", [DOG]), "beaker/a.jpg": PHOTO, "test_tube/b.xml": xml("b", [DOG])}
        | {"test_tube/b.jpg": PHOTO},
        2,
        "splits: none",
    ),
    "named splits": ({"pets_train.json": one(), "pets_val.json": one("b"), **AB}, 2, "train 1, val 1"),
    "a doubtful split": ({"train.json": one(), "val_new.json": one("b"), **AB}, 2, '"val_new"'),
    "lower-case VOC": (
        {"annotations/a.xml": xml("a", [DOG]), "annotations/b.xml": xml("b", [DOG]), **AB}
        | {"imagesets/main/train.txt": "a", "imagesets/main/val.txt": "b"},
        2,
        "val 1",
    ),
    "a log": ({"a.json": one(), "train.json": '{"loss": 2}\r\n{"loss": 1}\n', **A}, 1, "train.json"),
    "a stray XML": ({"t.json": one(), "u.json": one("b"), "images/a.xml": xml("a", [DOG]), **AB}, 2, "a.xml"),
    "a stray CSV": ({"a.json": one(), "more.csv": "b.jpg,1,2,3,4", **A}, 1, "more.csv"),
    "a hidden photo": ({"a.json": one(), ".b.jpg": PHOTO, **A}, 1, ".b.jpg"),
    "GB2312": ({"a.xml": CHINESE.encode("gb2312"), **A}, 1, ""),
    "UTF-16": ({"a.xml": xml("a", [DOG]).encode("utf-16"), **A}, 1, ""),
    "AVIF": ({"data.yaml": "train: images\nnames: [dog]", "labels/a.txt": ROW, "images/a.avif": PHOTO}, 1, ""),
    "label in other letters": ({"data.yaml": YAML, "labels/train/A.TXT": ROW, "images/train/a.jpg": PHOTO}, 1, ""),
    "label with both suffixes": (
        {"data.yaml": YAML, "labels/train/a.jpg.txt": ROW, "images/train/a.jpg": PHOTO},
        1,
        "",
    ),
    "XML with both suffixes": ({"a.jpg.xml": xml("", [DOG]), **A}, 1, ""),
    "missing landmarks": (yolo(ROW + " -1" * 10), 1, "keypoints"),
    "LabelMe's own path": (
        {"a.json": labelme("raw/a.jpg", [shape("dog", "rectangle", [[20, 10], [60, 40]])]), "raw/a.jpg": PHOTO, **A},
        1,
        "/set/a.jpg",
    ),
    "stated keypoints": (yolo(ROW + " 0.3 0.3 0.5 0.3", YAML + "task: detect"), 1, "keypoints"),
    "visible keypoints": (yolo(ROW + " 0.3 0.3 2 0.5 0.3 2"), 1, "keypoints"),
    "score and track": (yolo(ROW + " 0.91 17"), 1, "track"),
    "rotated YOLO": (yolo("0 0.6 0.8 0.6 0.2 0.2 0.2 0.2 0.8"), 1, "polygons"),
    "an unlisted split": (yolo() | {"labels/x/b.txt": ROW, "images/x/b.jpg": PHOTO}, 1, "labels/x/b.txt"),
    "LabelMe polygon in parts": (
        with_shape(
            shape("dog", "polygon", [[20, 10], [30, 10], [30, 20]], group_id=0),
            shape("dog", "polygon", [[60, 40], [50, 40], [50, 30]], group_id=0),
            shape("nose", "point", [[25, 15]], group_id=0),
        ),
        1,
        '"nose"',
    ),
    "LabelMe mask": (with_shape(shape("dog", "mask", [[20, 10], [59, 39]], mask="")), 1, ""),
    "CVAT rotated": (with_element('<box label="dog" xtl="25" ytl="5" xbr="55" ybr="45" rotation="90"/>'), 1, ""),
    "CVAT ellipse": (with_element('<ellipse label="dog" cx="40" cy="25" rx="15" ry="20" rotation="90"/>'), 1, ""),
    "CVAT mask": (with_element('<mask label="dog" rle="0, 1200" left="20" top="10" width="40" height="30"/>'), 1, ""),
    "CVAT polygon": (with_element('<polygon label="dog" points="20,10;60,10;60,40"/>', '<tag label="day"/>'), 1, "day"),
}


@pytest.mark.parametrize("case", READ_RIGHT)
def test_read_right(tmp_path, capsys, case):
    files, dogs, mention = READ_RIGHT[case]
    found = exported(write(tmp_path / "set", files), tmp_path / "out.json")
    assert [box for boxes in found.values() for box in boxes] == [DOG] * dogs
    assert mention in capsys.readouterr().out.replace(str(tmp_path), "")


TWO_ANSWERS = {  # the files, and what the error has to name
    "two photos, one YOLO label": (yolo() | {"images/train/a.png": PHOTO}, "a.jpg", "a.png"),
    "one photo, two YOLO labels": (yolo() | {"images/train/a.txt": "0 .5 .5 .1 .1"}, "images/train/a.txt", "labels/"),
    "two photos, one XML": ({"b.xml": xml("gone", [DOG]), "b.jpg": PHOTO, "b.png": PHOTO}, "b.jpg", "b.png"),
    "XML names another photo": ({"a.xml": xml("b", [DOG]), "b.jpg": PHOTO, **A}, "a.jpg", "b.jpg"),
    "two image folders": ({"r.json": one(), "x/a.jpg": PHOTO, "y/a.jpg": PHOTO}, "x/a.jpg", "y/a.jpg"),
    "a backup": ({"train.json": one(), "train_old.json": one(box=MOVED), **A}, "train.json", "train_old.json"),
    "two formats": ({"r.json": one(), "a.xml": xml("a", [MOVED]), **A}, "r.json", "a.xml"),
    "two YAML files": (yolo() | {"old.yaml": YAML.replace("dog", "cat")}, "data.yaml", "old.yaml"),
    "two orders": (
        yolo(yaml=YAML.replace("dog", "dog, cat")) | {"classes.txt": "cat\ndog"},
        "classes.txt",
        "data.yaml",
    ),
    "landmarks": (yolo(ROW + " 0.3 0.3 0.5 0.3 0.4 0.4 0.32 0.6 0.48 0.6"), "polygon", "keypoints"),
    "score and track": (yolo(ROW + " 0.91 1"), "polygon", "track id"),
    "val is missing": (yolo(yaml=YAML + "val: valid/images"), "valid/images", "not on disk"),
    "labels in another folder": ({"data.yaml": YAML, "ann/a.txt": ROW, "images/train/a.jpg": PHOTO}, "ann/a.txt"),
    "val's photo is missing": (
        {"ann/val.json": one(), "train/a.jpg": PHOTO, "val/b.jpg": PHOTO},
        '"a.jpg"',
        "not on disk",
    ),
    "a folder's photo is missing": (
        {"Annotations/x/1.xml": xml("1", [DOG]), "JPEGImages/x/2.jpg": PHOTO, "JPEGImages/y/1.jpg": PHOTO},
        "x/1.xml",
        "not on disk",
    ),
    "half a file": ({"train.json": one(), "more.json": json.dumps(one("b"))[:60], **AB}, "more.json", "not valid"),
    "an empty file": ({"train.json": one(), "val.json": "", **AB}, "val.json", "not valid"),
    "all crowds": ({"a.json": one(iscrowd=1), **A}, "every box", "crowd"),
    "fractions": ({"a.json": one(bbox=[0.2, 0.2, 0.4, 0.6]), **A}, "pixels", "fractions"),
    "CVAT for video": ({"a.xml": '<annotations><track id="0" label="dog"/></annotations>'}, "a.xml", "for images"),
}


@pytest.mark.parametrize("case", TWO_ANSWERS)
def test_refused(tmp_path, capsys, case):
    files, *names = TWO_ANSWERS[case]
    with pytest.raises(SystemExit) as stopped:
        main(["check", str(write(tmp_path / "set", files))])
    lines = f"{capsys.readouterr().out}\n{stopped.value}".replace(str(tmp_path), "").splitlines()
    assert any(all(name in line for name in names) for line in lines), lines


def test_a_class_count_with_no_names(tmp_path):
    root = write(tmp_path / "set", yolo(yaml="train: images/train\nnc: 1"))
    assert exported(root, tmp_path / "out.json") == {"a.jpg": [("class_0", *DOG[1:])]}
    put(root / "classes.txt", "dog")
    assert exported(root, tmp_path / "out.json") == {"a.jpg": [DOG]}


def test_a_labelme_circle_on_the_image_inside_the_file(tmp_path):
    content = base64.b64encode(picture(tmp_path / "a.jpg").read_bytes()).decode()
    file = put(
        tmp_path / "set/a.json", labelme("b.jpg", [shape("dog", "circle", [[40, 25], [43, 29]])], imageData=content)
    )
    (tmp_path / "a.jpg").unlink()
    assert exported(file, tmp_path / "out.json") == {"b.jpg": [("dog", 35, 20, 45, 30)]}


@pytest.mark.parametrize("yaml", ["path: {}\ntrain: images/train", "train: {}/images/train", "train: ../images/train"])
def test_a_copied_yolo_export_reads_its_own_labels_and_says_so(tmp_path, capsys, yaml):
    write(tmp_path, yolo(yaml=yaml.format(tmp_path) + "\nnames: [dog]"))
    copy = write(tmp_path / "copy", yolo("0 0.5 0.6 0.4 0.6", (tmp_path / "data.yaml").read_text()))
    assert exported(copy, tmp_path / "out.json") == {"a.jpg": [MOVED]}
    assert f"{copy / 'images/train'}, not {tmp_path / 'images/train'}" in capsys.readouterr().out


def test_labels_converted_to_a_second_format_agree(tmp_path, capsys):
    as_yolo(tmp_path / "set", ALL)
    xmls(tmp_path / "set/xml", ALL)
    assert exported(tmp_path / "set", tmp_path / "out.json") == {f"{stem}.jpg": boxes for stem, boxes in ALL.items()}
    assert "xml/a.xml" in capsys.readouterr().out


def test_copies_of_training_images_are_not_scored(tmp_path, capsys):
    for split, stems in {"train": "abc", "val": "de"}.items():
        pictures(tmp_path / "images" / split, stems)
        labels(tmp_path / "labels" / split, {stem: [DOG] for stem in stems})
    shutil.copy(tmp_path / "images/train/b.jpg", tmp_path / "images/val/e.jpg")
    put(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]")
    main(["check", str(tmp_path)])
    report = capsys.readouterr().out
    assert "training uses 3 images, and is scored on 1 (val split)" in report and "e.jpg is b.jpg" in report
    results = put(tmp_path.parent / "found.json", [])
    for options, images in (([], 1), (["--split", "val"], 2)):
        main(["evaluate", "--data", str(tmp_path), "--known", "dog", "--detections", str(results), *options])
        assert f"val ({images} images)" in capsys.readouterr().out


NAMES = st.text("aB 1.é猫-_&'", min_size=1, max_size=6).map(lambda text: f"x{text}x")


@st.composite
def data_sets(draw):
    classes = draw(st.lists(NAMES, min_size=1, max_size=3, unique=True))
    corners = st.tuples(st.integers(0, 60), st.integers(0, 30), st.integers(2, 40), st.integers(2, 20))
    box = st.builds(lambda name, c: (name, c[0], c[1], c[0] + c[2], c[1] + c[3]), st.sampled_from(classes), corners)
    data = draw(st.dictionaries(NAMES, st.lists(box, max_size=3), min_size=1, max_size=4))
    return data | {"one": [draw(box)]}, classes


@settings(max_examples=25)
@given(data_sets())
def test_any_data_set_reads_back_the_same_from_every_format(tmp_path_factory, data_set):
    data, classes = data_set
    for writer in WRITERS:
        folder = tmp_path_factory.mktemp("any")
        writer(folder / "set", data, classes)
        assert exported(folder / "set", folder / "out.json") == {f"{stem}.jpg": boxes for stem, boxes in data.items()}


JUNK = st.binary(max_size=4) | st.sampled_from(
    [b"null", b"[]", b"{}", b'""', b"-1", b"1e999", b"\n", b"\\u0000", b"../"]
)


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=120)
@given(st.integers(0, 99), st.floats(0, 1), st.integers(0, 12) | st.just(10**6), JUNK)
def test_a_damaged_file_gives_a_plain_error_or_a_report(tmp_path_factory, writer, which, where, length, junk):
    root = tmp_path_factory.getbasetemp() / f"damaged_{writer.__name__}"
    writer(root, ALL)
    files = sorted(path for path in root.rglob("*") if path.is_file() and (path.suffix != ".jpg" or path.stem == "a"))
    content = (file := files[which % len(files)]).read_bytes()
    start = int(where * len(content))
    file.write_bytes(content[:start] + junk + content[start + length :])
    try:
        main(["check", str(root)])
    except SystemExit as stopped:  # any other exception is a traceback
        assert str(stopped).startswith(f"error: {root}")
