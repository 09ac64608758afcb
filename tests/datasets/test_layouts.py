"""Each tool's export of one data set gives the same boxes, with no problem reported."""

import pytest
from exports import ALL, TRAIN, VAL, coco, contents, cvat, labelmes, labels, pictures, put, xmls

from mmunkad.datasets.check import check_all
from mmunkad.datasets.formats import read_source

LAYOUTS = []
UNREAD = "files that are no part of this {} data set were not read"


def layout(*entry_points, split=True, warnings=()):
    def register(write):
        for entry in ("", *entry_points):
            LAYOUTS.append(pytest.param(write, entry, split, warnings, id=f"{write.__name__}/{entry}"))

    return register


@layout("annotations", warnings=[UNREAD.format("COCO JSON")] * 2)
def coco_2017(root):
    for name, data in {"train2017": TRAIN, "val2017": VAL}.items():
        pictures(root / name, data)
        put(root / f"annotations/instances_{name}.json", coco(data))
        put(root / f"annotations/captions_{name}.json", {"images": [], "annotations": []})


@layout()
def coco_cvat_project(root):
    for name, data in {"Train": TRAIN, "Validation": VAL}.items():
        pictures(root / "images" / name, data)
        put(root / f"annotations/instances_{name}.json", coco(data))


@layout("annotations/instances_default.json", split=False)
def coco_cvat_task(root):
    pictures(root / "images/default", ALL)
    put(root / "annotations/instances_default.json", coco(ALL))


@layout("result.json", split=False)
def coco_label_studio_on_windows(root):
    pictures(root / "images", ALL)
    put(root / "result.json", coco(ALL, first=0, prefix="..\\..\\label-studio\\media\\upload\\1\\"))


@layout(warnings=["empty parent categories are not classes"] * 2)
def coco_roboflow(root):
    for name, data in {"train": TRAIN, "valid": VAL}.items():
        pictures(root / name, data)
        file = coco(data)
        for category in file["categories"]:
            category["supercategory"] = "pets"
        file["categories"].insert(0, {"id": 0, "name": "pets", "supercategory": "none"})
        put(root / name / "_annotations.coco.json", file)
    put(root / "README.roboflow.txt", "pets")


@layout()
def coco_splits_numbered_differently(root):
    pictures(root / "images", ALL)
    put(root / "train.json", coco(TRAIN))
    put(root / "val.json", coco(VAL, ["dog", "cat"]))


@layout("VOC2007", "VOC2007/Annotations")
def voc_devkit(root):
    pictures(root / "VOC2007/JPEGImages", ALL)
    xmls(root / "VOC2007/Annotations", ALL)
    for name, text in {"train": "\n".join(TRAIN), "val": "\r\n".join(VAL), "cat_train": "a  1\nempty -1"}.items():
        put(root / f"VOC2007/ImageSets/Main/{name}.txt", text)


@layout(split=False, warnings=["listed images with no XML file were kept, with no boxes", UNREAD.format("VOC XML")])
def voc_cvat(root):
    pictures(root / "JPEGImages/day 1", ALL)
    xmls(root / "Annotations/day 1", {stem: boxes for stem, boxes in ALL.items() if boxes})
    put(root / "ImageSets/Main/default.txt", "".join(f"day 1/{stem}\n" for stem in ALL))
    put(root / "labelmap.txt", "background:0,0,0::\ncat:1,1,1::\ndog:2,2,2::\n")


@layout("Annotations", split=False)
def voc_label_studio(root):
    pictures(root / "images", ALL)
    xmls(root / "Annotations", ALL)


@layout()
def voc_roboflow(root):
    for name, data in {"train": TRAIN, "valid": VAL}.items():
        pictures(root / name, data)
        xmls(root / name, data)


@layout(split=False)
def voc_labelimg_zipped_on_a_mac(root):
    pictures(root / "pets/photos", ALL)
    xmls(root / "pets/saved", ALL)
    put(root / "pets/saved/._a.xml", "\0")
    put(root / "__MACOSX/pets/a.xml", "\0")


@layout("pets.yaml")
def yolo_ultralytics(root):
    for name, data in {"train": TRAIN, "val": VAL}.items():
        pictures(root / "images" / name, data)
        labels(root / "labels" / name, data)
    text = "path: ../datasets/pets\ntrain: [images/train]\nval: images/val # 1\ntest:\nnames:\n  1: dog\n  0: cat\n"
    put(root / "pets.yaml", text)


@layout("data.yaml", warnings=["splits that are not on disk were left out"])
def yolo_roboflow(root):
    for name, data in {"train": TRAIN, "valid": VAL}.items():
        pictures(root / name / "images", data)
        labels(root / name / "labels", data)
    text = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n\nnc: 2\nnames: ['cat', 'dog']\n"
    put(root / "data.yaml", text + "roboflow:\n  version: 1\n")


@layout("data.yaml")
def yolo_cvat_ultralytics(root):
    for name, data in {"Train": TRAIN, "Validation": VAL}.items():
        pictures(root / "images" / name, data)
        labels(root / "labels" / name, data)
        put(root / f"{name}.txt", "".join(f"data/images/{name}/{stem}.jpg\n" for stem in data))
    put(root / "data.yaml", "Train: Train.txt\nValidation: Validation.txt\nnames:\n  0: cat\n  1: dog\npath: .\n")


@layout("obj.data", "obj.names")
def yolo_cvat_darknet(root):
    for name, data in {"train": TRAIN, "valid": VAL}.items():
        pictures(root / f"obj_{name}_data", data)
        labels(root / f"obj_{name}_data", data)
        put(root / f"{name}.txt", "".join(f"data/obj_{name}_data/{stem}.jpg\n" for stem in data))
    put(root / "obj.names", "cat\ndog\n")
    put(root / "obj.data", "classes = 2\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n")


@layout()
def yolo_roboflow_darknet(root):
    for name, data in {"train": TRAIN, "valid": VAL}.items():
        pictures(root / name, data)
        labels(root / name, data)
        put(root / name / "_darknet.labels", "cat\ndog")


@layout("classes.txt", split=False, warnings=[UNREAD.format("YOLO")])
def yolo_label_studio(root):
    pictures(root / "images", ALL)
    labels(root / "labels", ALL)
    put(root / "classes.txt", "cat\ndog\n")
    put(root / "notes.json", {"categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}]})


@layout(split=False)
def yolo_labelimg(root):
    pictures(root / "photos", ALL)
    labels(root / "saved", ALL)
    put(root / "saved/classes.txt", "\ufeffcat\r\ndog\r\n\r\n")


@layout()
def labelme_beside_the_photos(root):
    for name, data in {"train": TRAIN, "val": VAL}.items():
        pictures(root / name, data)
        labelmes(root / name, data)


@layout("saved", split=False)
def labelme_with_an_output_folder_on_windows(root):
    pictures(root / "photos", ALL)
    labelmes(root / "saved", ALL, prefix="..\\photos\\")


@layout("annotations.xml", split=False)
def cvat_task(root):
    pictures(root / "images", ALL)
    put(root / "annotations.xml", cvat({"": ALL}))


@layout("annotations.xml")
def cvat_project(root):
    pictures(root / "images/Train", TRAIN)
    pictures(root / "images/Validation", VAL)
    put(root / "annotations.xml", cvat({"Train": TRAIN, "Validation": VAL}))


@pytest.mark.parametrize(("write", "entry", "split", "warnings"), LAYOUTS)
def test_layout(tmp_path, write, entry, split, warnings):
    write(root := tmp_path / "export [1]")
    source = read_source(root / entry)
    image_set, splits = check_all(source)
    assert [problem.kind or problem.text for problem in source.problems] == list(warnings)
    assert image_set.classes == ("cat", "dog")
    assert contents(image_set) == ALL
    assert all(image.path.is_absolute() and image.path.is_file() for image in image_set.images)
    assert {image.path.stem for image in image_set.images if image.name in splits.get("val", ())} == set(
        VAL if split else ()
    )
