from dataclasses import astuple

import numpy as np
import pytest
from exports import ALL, as_coco, as_voc, as_yolo, coco, contents, labels, pictures, put, xmls

from mmunkad.datasets.benchmark import VOC_CLASSES, benchmark_set
from mmunkad.datasets.builtin import builtin_folder
from mmunkad.datasets.classes import parse_known
from mmunkad.datasets.splits import CALIBRATION, draw
from mmunkad.datasets.task import load_image_set, load_task
from mmunkad.errors import UserError

BOX = 10, 5, 40, 25
CAT, DOG, OWL = (("cat", *BOX), ("dog", *BOX), ("owl", *BOX))
MANY = {f"{index:02}": [[CAT], [OWL, DOG], [OWL]][index % 3] for index in range(50)}


def stems(image_set):
    return [image.path.stem for image in image_set.images]


def parts(task):
    return stems(task.train), stems(task.calibration), stems(task.tests["test"])


def test_seeded_splits_are_the_same_in_every_format(tmp_path):
    paths = [write(tmp_path / write.__name__, MANY, ["cat", "dog", "owl"]) for write in (as_coco, as_voc, as_yolo)]
    first, *others = [parts(load_task(path=str(path))) for path in paths]
    assert others == [first, first]
    assert [len(part) for part in first] == [36, 4, 10]
    assert sorted(stem for part in first for stem in part) == list(MANY)
    assert parts(load_task(path=paths[0], seed=1)) != first


@pytest.mark.parametrize(("images", "held"), [(3, 1), (50, 5), (5011, 250)])
def test_calibration_share(images, held):
    assert len(draw([f"{index}.jpg" for index in range(images)], *CALIBRATION, "0")) == held


@pytest.mark.parametrize("write", [as_coco, as_voc, as_yolo])
def test_hiding_a_class_equals_deleting_it(tmp_path, write):
    hidden = load_task(path=write(tmp_path, MANY, ["owl", "cat", "dog"]), known=["dog", "cat"])
    without = {stem: [box for box in boxes if box != OWL] for stem, boxes in reversed(MANY.items())}
    deleted = load_task(path=write(tmp_path, without), known=["dog", "cat"])
    for ours, theirs in [(hidden.train, deleted.train), (hidden.calibration, deleted.calibration)]:
        assert (ours.name, ours.classes, ours.category_ids) == (theirs.name, ("dog", "cat"), theirs.category_ids)
        for one, other in zip(ours.images, theirs.images, strict=True):
            np.testing.assert_equal((*astuple(one)[:8], one.closed), (*astuple(other)[:8], other.closed))
    assert [] in contents(hidden.train).values()
    test = hidden.tests["test"]
    assert (test.classes, test.num_known) == (("dog", "cat", "owl"), 2)
    assert contents(test) == {stem: MANY[stem] for stem in stems(test)}
    assert (test.images[0].closed, deleted.tests["test"].images[0].closed) == (False, True)


def devkit(root, data, **lists):
    pictures(root / "JPEGImages", data)
    xmls(root / "Annotations", data)
    for name, ids in lists.items():
        put(root / f"ImageSets/Main/{name}.txt", "\n".join(ids))
    return root


@pytest.mark.parametrize(
    ("lists", "used", "test", "note"),
    [
        ({"train": "abcd", "val": "ef"}, "abcd", "ef", ""),
        ({"train": "abcd", "test": "ef"}, "abcd", "ef", ""),
        ({"train": "ab", "val": "cd", "trainval": "abcd", "test": "ef"}, "abcd", "ef", ""),
        ({"train": "abcd", "val": "e", "test": "f"}, "abcd", "e", "test split are not used"),
        ({"train": "abcd", "val": "e"}, "abcd", "e", "none of the split lists"),
        ({"train": "abcd", "val": "def"}, "abcd", "ef", "also in the train split"),
    ],
)
def test_the_datas_own_splits(tmp_path, lists, used, test, note):
    task = load_task(path=devkit(tmp_path, {stem: [CAT] for stem in "abcdef"}, **lists))
    train, calibration, scored = parts(task)
    assert (sorted(train + calibration), scored) == (list(used), list(test))
    assert [note in line for line in task.notes] == [True] * bool(note)


def test_a_val_split_that_is_the_train_split_is_not_scored(tmp_path):
    path = as_yolo(tmp_path, MANY, ["cat", "dog", "owl"])
    expected = parts(load_task(path=path))
    assert parts(load_task(path=put(path, path.read_text() + "val: images"))) == expected


def test_one_name_in_two_splits(tmp_path):
    for split, box in {"train": CAT, "val": DOG}.items():
        pictures(tmp_path / "images" / split, "1")
        labels(tmp_path / "labels" / split, {"1": [box]})
    put(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]")
    images = load_image_set([tmp_path], None, "all").images
    assert [(image.name, image.labels.tolist()) for image in images] == [("train/1.jpg", [0]), ("val/1.jpg", [1])]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"known": ["Dogs"]}, 'class "Dogs" is not in this data; did you mean "dog"'),
        ({"known": ["zebra"]}, "it has cat, dog, owl"),
        ({"known": ["cat", "cat"]}, '"cat" twice'),
        ({"known": []}, "is empty"),
        ({"known": ["owl"]}, "no box of a known class"),
        ({"voc_coco": "data"}, "give one of them"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        load_task(path=as_coco(tmp_path, ALL, ["cat", "dog", "owl"]), **options)


def test_parse_known():
    assert parse_known("voc") == VOC_CLASSES
    assert parse_known(' dining table , 猫, "a, b",') == ("dining table", "猫", "a, b")
    with pytest.raises(UserError, match="names no class"):
        parse_known(" , ")


def coco_split(root, split, data):
    file = coco({f"{key:012}": boxes for key, boxes in data.items()}, ["owl", "couch", "cat"])
    ids = dict(enumerate(data, 1))
    for image in file["images"]:
        image["id"] = ids[image["id"]]
    for annotation in file["annotations"]:
        annotation["image_id"] = ids[annotation["image_id"]]
    pictures(root / "coco" / split, [f"{key:012}" for key in data])
    return put(root / f"coco/annotations/instances_{split}.json", file)


@pytest.fixture
def root(tmp_path):
    data = {f"{key:06}": [CAT, ("sofa", *BOX)] for key in range(1, 9)}
    devkit(tmp_path / "VOCdevkit/VOC2007", data, test=list(data)[:4], trainval=list(data)[4:])
    coco_split(tmp_path, "val2017", {1: [OWL], 2: [OWL, ("couch", *BOX)], 3: [CAT]})
    return tmp_path


def test_benchmark_sets(root):
    task = load_task(voc_coco=str(root))
    assert sorted(stems(task.train) + stems(task.calibration)) == ["000005", "000006", "000007", "000008"]
    assert task.train.classes == task.tests["closed"].classes == VOC_CLASSES
    wr1 = task.tests["wr1"]
    assert wr1.name == "WR1 (the first 1 of VOC07 test + 1 wild of COCO val2017)"
    assert [(image.name, image.closed) for image in wr1.images] == [("000001.jpg", True), ("000000000001.jpg", False)]
    assert wr1.images[1].path == task.tests["coco"].images[0].path == root / "coco/val2017/000000000001.jpg"
    assert task.tests["coco"].images[1].labels.tolist() == [20, VOC_CLASSES.index("sofa")]
    assert task.tests["coco"].category_ids == {1: 20, 2: VOC_CLASSES.index("sofa"), 3: VOC_CLASSES.index("cat")}


def test_benchmark_with_hidden_classes(root):
    task = load_task(voc_coco=root, known=["sofa"])
    assert all(boxes == [("sofa", *BOX)] for boxes in contents(task.train).values())
    assert not any(image.closed for image in task.tests["closed"].images)
    assert stems(task.tests["wr1"]) == ["000001", "000000000001"]


def test_full_wr1(root):
    data = {24883: [OWL], 24884: [OWL], 131072: [], 131073: [OWL, ("couch", *BOX)], 131072 + 24883: [OWL]}
    coco_split(root, "train2017", data)
    wr1 = benchmark_set(root, "wr1")
    assert [image.image_id for image in wr1.images] == ["000001", "000002", "000003", 24883, 131072, 155955]
    assert "3 wild of COCO train2017" in wr1.name


def test_training_needs_images_and_scoring_does_not(root):
    (root / "coco/val2017/000000000002.jpg").unlink()
    assert len(benchmark_set(root, "coco").images) == 3
    with pytest.raises(UserError, match=r"000000000002\.jpg: no such image"):
        load_task(voc_coco=root)
    (root / "coco").rename(root / "elsewhere")
    assert list(load_task(voc_coco=root).tests) == ["closed"]
    with pytest.raises(UserError, match=r"instances_val2017\.json: no such file"):
        benchmark_set(root, "wr1")


@pytest.fixture
def sources(root):
    for image in root.rglob("*.jpg"):
        image.unlink()
    return [root / "VOCdevkit/VOC2007", root / "coco/annotations/instances_val2017.json"]


@pytest.mark.parametrize(("split", "closed"), [(None, 4), ("trainval", 4), ("all", 8)])
def test_joined_sources(sources, split, closed):
    image_set = load_image_set(sources, ["sofa", "cat"], split)
    assert image_set.classes == ("sofa", "cat", "owl")
    assert [image.closed for image in image_set.images] == [True] * closed + [False] * 3
    assert image_set.category_ids == {}


def test_image_list(sources, tmp_path):
    listing = put(tmp_path / "wr1.txt", "000000000002\r\n000002\n000007\n000002\n\n3\nval2017/000000000002.jpg")
    image_set = load_image_set(sources, ["cat"], image_list=listing)
    assert stems(image_set) == ["000002", "000007", "000000000002", "000000000003"]
    assert image_set.name.startswith("wr1.txt of ")
    with pytest.raises(UserError, match='line 2: image "000099" is not in the data'):
        load_image_set(sources, ["cat"], image_list=put(listing, "000001\n000099"))


def test_join_refusals(sources):
    with pytest.raises(UserError, match=r'more than one has an image "000001\.jpg"'):
        load_image_set([sources[0]] * 2, None)
    with pytest.raises(UserError, match='has no split "tset"; did you mean "test"'):
        load_image_set(sources, None, "tset")


def test_builtin_set(tmp_path, monkeypatch):
    task = load_task()
    test = task.tests["test"]
    assert [len(part) for part in parts(task)] == [144, 16, 40]
    assert (task.train.classes, test.num_known, task.notes) == (("ball", "crate", "tent"), 3, ())
    assert sum((image.labels >= 3).sum() for image in test.images) >= 20
    for image in (*task.train.images, *test.images):
        low, high = image.boxes[:, :2], image.boxes[:, 2:]
        assert ((high - low >= 50) & (high - low <= 130)).all()
        assert (np.minimum(high[:, None], high) > np.maximum(low[:, None], low)).all(2).sum() == len(low)
    first = builtin_folder()
    monkeypatch.setenv("MMUNKAD_CACHE", str(tmp_path))
    for name in ("test.json", "train/train_159.jpg"):
        assert (builtin_folder() / name).read_bytes() == (first / name).read_bytes()
    assert list(tmp_path.iterdir()) == [builtin_folder()]


def test_real_sample(sample):
    task = load_task(voc_coco=sample)
    assert [len(part.images) for part in (task.train, task.calibration, *task.tests.values())] == [90, 10, 40, 40, 40]
    assert task.notes == ()
    assert contents(task.tests["closed"])["000001"] == [("dog", 47, 239, 194, 370), ("person", 7, 11, 351, 497)]
    assert contents(load_image_set([sample / "VOCdevkit"], None)) == contents(task.tests["closed"])


def test_hide_is_the_converse_of_known(tmp_path):
    path = as_coco(tmp_path, MANY, ["cat", "dog", "owl"])
    assert load_task(path=path, hide="dog").tests["test"].classes == ("cat", "owl", "dog")
    assert load_task(hide=["ball"]).train.classes == ("crate", "tent")
    for options, message in ((dict(hide="dgo"), 'did you mean "dog"'), (dict(hide="cat,dog,owl"), "is empty")):
        with pytest.raises(UserError, match=message):
            load_task(path=path, **options)
