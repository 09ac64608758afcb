import json
import subprocess
import sys

import numpy as np
import pytest
from exports import ALL, as_coco, as_voc, as_yolo, coco, contents, picture, put, xml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from mmunkad.cli.main import main
from mmunkad.datasets.check import check_all
from mmunkad.datasets.formats import read_source
from mmunkad.datasets.formats.coco_writer import coco_text
from mmunkad.datasets.task import load_image_set, load_task
from mmunkad.errors import UserError
from mmunkad.runtime.images import read_image

WRITERS = [as_coco, as_voc, as_yolo]
CAT = ("cat", 10, 5, 40, 25)


def checked(path):
    source = read_source(path)
    image_set, _ = check_all(source)
    source.raise_errors()
    return image_set, source.problems


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    ("box", "kept", "warning"),
    [
        ((-8, 5, 120, 25), [(0, 5, 100, 25)], "clipped"),
        ((-1, -1, 101, 25), [(0, 0, 100, 25)], None),
        ((40, 5, 10, 25), [], "inverted"),
        ((10, 5, 10, 25), [], "no area"),
        ((110, 5, 120, 25), [], "no area"),
        (CAT[1:], [CAT[1:]], "repeated"),
    ],
)
def test_repairs_are_reported(tmp_path, write, box, kept, warning):
    image_set, problems = checked(write(tmp_path, {"a": [CAT, ("cat", *box)]}, ["cat"]))
    assert contents(image_set) == {"a": [CAT, *(("cat", *box) for box in kept)]}
    assert len(problems) == bool(warning)
    for kind, text in problems:
        assert warning in kind
        assert any(item in text for item in ("boxes.json: annotation 2:", "a.xml: object 2:", "a.txt: line 2:"))


@st.composite
def boxes(draw):
    x1, y1 = draw(st.floats(0, 90)), draw(st.floats(0, 40))
    name = draw(st.sampled_from(["unknown", "background", '<猫> & "x"']))
    return name, x1, y1, draw(st.floats(x1 + 1, 100)), draw(st.floats(y1 + 1, 50))


@settings(max_examples=20)
@given(st.lists(boxes(), min_size=1, max_size=5))
def test_the_formats_agree(tmp_path_factory, objects):
    for write in WRITERS:
        path = write(tmp_path_factory.mktemp("set"), {"a": objects}, ["unknown", '<猫> & "x"', "background"])
        image_set, _ = checked(path)
        assert image_set.known == image_set.classes
        assert [image_set.classes[label] for label in image_set.images[0].labels] == [box[0] for box in objects]
        tolerance = 0.006 if path.suffix == ".yaml" else 1e-3  # YOLO's boxes are rounded to 0.01 pixel
        assert np.allclose(image_set.images[0].boxes, [box[1:] for box in objects], atol=tolerance)


def rotated(path, orientation):
    """A photo stored as 100 by 50, with `CAT` painted on the stored pixels."""
    image, exif = Image.new("L", (100, 50)), Image.Exif()
    image.paste(255, CAT[1:])
    exif[0x112] = orientation
    image.save(path, exif=exif)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_stored_pixels_turn_with_the_photo(tmp_path, orientation):
    path = as_coco(tmp_path, {"a": [CAT]}, ["cat"])
    rotated(tmp_path / "a.jpg", orientation)
    image_set, [problem] = checked(path)
    [image] = image_set.images
    y, x = np.nonzero(read_image(image.path)[..., 0] > 128)
    assert (image.width, image.height) == (50, 100)
    assert image.boxes.tolist() == [[x.min(), y.min(), x.max() + 1, y.max() + 1]]
    assert "EXIF" in problem.kind
    assert contents(load_image_set([path], None)) == contents(image_set)


def test_boxes_on_the_upright_photo_stay(tmp_path):
    data = {"a": [("cat", 10, 60, 40, 90)]}
    rotated(tmp_path / "a.jpg", 6)
    upright = put(tmp_path / "a.xml", xml("a", data["a"], (50, 100)))
    label_studio = put(tmp_path / "result.json", coco(data, info={"contributor": "Label Studio"}))
    assert contents(checked(upright)[0]) == contents(checked(label_studio)[0]) == data
    with pytest.raises(UserError, match="EXIF rotation, which alone fits its boxes"):
        checked(put(tmp_path / "other.json", coco(data)))


@pytest.mark.parametrize("size", [None, (0, 0), ("", ""), (100.0, 50.0)])
def test_voc_size_is_optional(tmp_path, size):
    picture(tmp_path / "renamed.PNG")
    put(tmp_path / "renamed.xml", xml("a", [CAT], size))
    [image] = checked(tmp_path)[0].images
    assert (image.name, image.width, image.height) == ("renamed.PNG", 100, 50)


def test_voc_parts_are_not_objects_and_flags_are_kept(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part><difficult> 1 </difficult>"
    as_voc(tmp_path, {"a": []})
    put(tmp_path / "a.xml", xml("a", [CAT]).replace("<object>", f"<object>{part}"))
    image_set, _ = checked(tmp_path)
    assert contents(image_set) == {"a": [CAT]}
    assert image_set.images[0].difficult.tolist() == [True]


@pytest.mark.parametrize(
    ("line", "more", "warning"),
    [
        ("0.0\t0.25  0.3 0.3 4e-1\r\n\r\n", "", None),
        ("0 0.25 0.3 0.3 0.4 17", "", "track ids"),
        ("0 0.1 0.1 0.4 0.2 0.2 0.5", "", "polygons"),
        ("0 0.25 0.3 0.3 0.4 0.9 0.9", "kpt_shape: [1, 2]", "keypoints"),
    ],
)
def test_yolo_lines(tmp_path, line, more, warning):
    path = as_yolo(tmp_path, {"a": []}, ["cat"])
    put(path, path.read_text() + more)
    put(tmp_path / "labels/a.txt", line)
    image_set, problems = checked(path)
    assert contents(image_set) == {"a": [CAT]}
    assert [warning in problem.kind for problem in problems] == [True] * bool(warning)


def test_yaml_keeps_names_as_written(tmp_path):
    path = put(as_yolo(tmp_path, ALL), "train: images\nval: null\nnames: [no, 007]")
    assert checked(path)[0].classes == ("no", "007")


@pytest.mark.parametrize(
    ("write", "file", "content", "warning"),
    [
        (as_voc, "a.xml", None, "images that no label file or split names were left out"),
        (as_voc, "notes.xml", "<notes/>", "files that are no part of this VOC XML data set were not read"),
        (as_voc, "all.json", coco(ALL), "files that are no part of this VOC XML data set were not read"),
        (as_voc, "a.xml", xml("a", [("Cat", *CAT[1:])]), "classes spelt almost alike were kept apart"),
        (as_yolo, "labels/a.txt", None, "images with no label file were kept, with no boxes"),
        (as_yolo, "images/a.jpg", None, "label files with no image were left out"),
        (as_coco, "boxes.json", coco(ALL, ["cat", "dog", "owl"]), "classes with no box were kept"),
        (as_coco, "boxes.json", coco(ALL, ["cat", "dog", "cat"]), "categories with the same name were joined"),
        (as_coco, "more.json", coco({"a": ALL["a"]}), "images listed twice were kept once, with all their boxes"),
    ],
)
def test_warnings(tmp_path, write, file, content, warning):
    write(tmp_path, ALL)
    if content is None:
        (tmp_path / file).unlink()
    else:
        put(tmp_path / file, content)
    assert [problem.kind for problem in checked(tmp_path)[1]] == [warning]


ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))


@pytest.mark.parametrize(
    ("write", "file", "old", "new", "message"),
    [
        (as_coco, "boxes.json", '"bbox": [10', '"bbox": [NaN', 'annotation 1: a value of "bbox" is nan'),
        (as_coco, "boxes.json", "[10, 5, 30, 20]", "[10, 5]", 'annotation 1: "bbox" is [10, 5]'),
        (as_coco, "boxes.json", '"category_id": 1', '"category_id": 9', "annotation 1: category_id 9 is not in"),
        (as_coco, "boxes.json", '"image_id": 1', '"image_id": 9', "annotation 1: image_id 9 is not in"),
        (as_coco, "boxes.json", '{"id": 2, "file', '{"id": 1, "file', "images[1]: id 1 is used twice"),
        (as_coco, "boxes.json", '{"id": 2, "name', '{"id": 1, "name', "categories[1]: id 1 is used twice"),
        (as_coco, "boxes.json", '"file_name"', '"file"', 'images[0]: needs a text or a whole number as "file_name"'),
        (as_coco, "boxes.json", "a.jpg", "gone.jpg", 'image "gone.jpg" is not on disk'),
        (as_coco, "boxes.json", '"width": 100', '"width": 200', '"a.jpg" is annotated as 200×50, but is 100×50'),
        (as_coco, "boxes.json", '"images"', '"photos"', 'has no "images" and "categories" lists'),
        (as_coco, "boxes.json", "}]}", "", "is not valid UTF-8 JSON"),
        (as_voc, "a.xml", "</annotation>", "", "is not valid XML"),
        (as_voc, "a.xml", "<xmin>11", "<xmin>11,5", "object 1: <xmin> is '11,5'"),
        (as_voc, "a.xml", "<name>cat</name>", "", "object 1: needs a <name>"),
        (as_voc, "a.xml", "<ann", f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><ann', "declares an XML entity"),
        (as_voc, "a.xml", "<ann", '<!DOCTYPE a [<!ENTITY e SYSTEM "empty.xml">]><ann', "declares an XML entity"),
        (as_yolo, "labels/a.txt", "0 0.25", "2 0.25", "line 1: class 2 is not among the 2 names"),
        (as_yolo, "labels/a.txt", "0 0.25", "-1 0.25", "line 1: class -1 is not among"),
        (as_yolo, "labels/a.txt", "0.250000", "25", "line 1: 25 is not a fraction"),
        (as_yolo, "labels/a.txt", "0.250000", "", "line 1: has 4 value(s)"),
        (as_yolo, "data.yaml", "names", "nc: 3\nnames", '"nc" is 3, but "names" has 2'),
        (as_yolo, "data.yaml", "names", "classes", 'needs "names"'),
        (as_yolo, "data.yaml", "images", "photos", 'train: "photos" is not on disk'),
        (as_yolo, "data.yaml", "]", "", "is not valid UTF-8 YAML"),
    ],
)
def test_errors_name_the_file_and_the_item(tmp_path, write, file, old, new, message):
    path = write(tmp_path, ALL)
    put(tmp_path / file, (tmp_path / file).read_text().replace(old, new, 1))
    with pytest.raises(UserError) as error:
        load_task(path=str(path))
    assert f"{tmp_path / file}: {message}" in str(error.value)


@pytest.mark.parametrize(
    ("write", "file", "mib"),
    [(as_coco, "boxes.json", 2048), (as_voc, "a.xml", 256), (as_yolo, "labels/a.txt", 32), (as_yolo, "data.yaml", 1)],
)
def test_size_limits(tmp_path, write, file, mib):
    path = write(tmp_path, ALL)
    with (tmp_path / file).open("ab") as sparse:
        sparse.truncate(mib * 2**20 + 1)
    with pytest.raises(UserError, match=f"{file}: is larger than {mib} MiB"):
        checked(path)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["id", "difficult"]), inner),
    max_leaves=5,
)
FIELDS = [("images", key) for key in ("id", "file_name", "width")] + [("categories", "id"), ("categories", "name")]
FIELDS += [("annotations", key) for key in ("id", "image_id", "category_id", "bbox", "iscrowd", "attributes")]


@settings(max_examples=150)
@given(st.sampled_from(FIELDS), JSON)
def test_any_coco_value_gives_sound_boxes_or_a_plain_error(tmp_path_factory, field, value):
    data = coco(ALL)
    data[field[0]][0][field[1]] = value
    path = put(tmp_path_factory.getbasetemp() / "any" / "any.json", data)
    try:
        image_set = load_image_set([path], None)
    except UserError as error:
        assert "any.json" in str(error)
    else:
        assert all(
            ((image.boxes[:, 2:] > image.boxes[:, :2]) & (image.boxes[:, :2] >= 0)).all() for image in image_set.images
        )


def test_write_coco_is_read_by_pycocotools_and_by_us(tmp_path):
    data = coco(ALL)
    data["annotations"][0]["iscrowd"] = 1
    data["annotations"][1]["attributes"] = {"difficult": True}
    image_set = load_image_set([put(tmp_path / "in.json", data)], None)
    extras = [{"score": np.float32([0.5, 0.25]), "group": [None, 3]}, {}, {"score": []}, {}]
    put(tmp_path / "out.json", coco_text(image_set, info={"tau": 2}, extras=extras))
    written = COCO(tmp_path / "out.json")
    assert written.dataset["info"]["tau"] == 2
    assert [(a.get("score"), a.get("group")) for a in written.imgToAnns[1]] == [(0.5, None), (0.25, 3)]
    again = load_image_set([tmp_path / "out.json"], None)
    assert contents(again) == ALL
    assert (again.images[0].crowd.tolist(), again.images[0].difficult.tolist()) == ([True, False], [False, True])


def test_command_reports_and_exports(tmp_path, capsys):
    main(["check", str(as_yolo(tmp_path / "set", ALL)), "--export", str(tmp_path / "out.json")])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0].endswith("YOLO, 4 images (1 with no box), 4 boxes, 2 classes")
    assert {"cat 2 2", "dog 2 2", "0 errors, 0 warnings"} <= set(lines)
    assert json.loads((tmp_path / "out.json").read_text())["annotations"][0]["bbox"] == [10, 5, 30, 20]


def test_command_lists_every_error_and_exports_nothing(tmp_path, capsys):
    as_voc(tmp_path, {str(index): [CAT] for index in range(8)})
    for index in range(7):
        put(tmp_path / f"{index}.jpg", "")
    with pytest.raises(SystemExit, match="cannot be used"):
        main(["check", str(tmp_path), "--export", str(tmp_path / "out.json")])
    assert capsys.readouterr().out.count(".jpg: is not a JPEG") == 7
    assert not (tmp_path / "out.json").exists()
    with pytest.raises(UserError, match="and 2 more errors"):
        load_task(path=tmp_path)


def test_command_never_exports_over_its_input(tmp_path):
    path = as_coco(tmp_path, ALL)
    with pytest.raises(SystemExit, match="is an input, and would be overwritten"):
        main(["check", str(tmp_path), "--export", str(path)])
    assert json.loads(path.read_text()) == coco(ALL)


def test_command_does_not_import_torch(tmp_path):
    code = "import sys; from mmunkad.cli.main import main; main(sys.argv[1:]); print('torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, "check", as_coco(tmp_path, ALL)], text=True)
    assert output.endswith("False\n")


def test_names_that_look_the_same_are_one_class(tmp_path):
    boxes = [("caf\u00e9 cup", *CAT[1:]), ("cafe\u0301\xa0cup", 1, 2, 3, 4)]
    image_set, problems = checked(as_voc(tmp_path, {"a": boxes}))
    assert (image_set.classes, image_set.images[0].labels.tolist(), problems) == (("caf\u00e9 cup",), [0, 0], [])
