"""One small data set, written as the labelling tools write it."""

import json
import zlib
from xml.sax.saxutils import escape, quoteattr

from PIL import Image

SIZE = 100, 50
CLASSES = ["cat", "dog"]
TRAIN = {"a": [("cat", 10, 5, 40, 25), ("dog", 50, 0, 100, 50)], "b b": [("dog", 0, 10, 20, 30)], "empty": []}
VAL = {"é.1": [("cat", 30, 20, 60, 45)]}
ALL = TRAIN | VAL


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def picture(path, size=SIZE, **options):
    """Each name gets a picture of its own, as copies of training images are not scored."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, zlib.crc32(path.name.encode()) % 2**24).save(path, **options)
    return path


def pictures(folder, data):
    for stem in data:
        picture(folder / f"{stem}.jpg")


def coco(data, classes=CLASSES, first=1, prefix="", **more):
    images = [
        {"id": key, "file_name": f"{prefix}{stem}.jpg", "width": SIZE[0], "height": SIZE[1]}
        for key, stem in enumerate(data, first)
    ]
    boxes = [(key, *box) for key, boxes in enumerate(data.values(), first) for box in boxes]
    annotations = [
        {"id": key, "image_id": image, "category_id": first + classes.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for key, (image, name, x1, y1, x2, y2) in enumerate(boxes, first)
    ]
    categories = [{"id": key, "name": name} for key, name in enumerate(classes, first)]
    return {"images": images, "annotations": annotations, "categories": categories, **more}


def xml(stem, boxes, size=SIZE):
    objects = "".join(
        f"<object><name>{escape(name)}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2 + 1}</xmax><ymax>{y2 + 1}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2 in boxes
    )
    size = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation><filename>{escape(stem)}.jpg</filename>{size}{objects}</annotation>"


def xmls(folder, data):
    for stem, boxes in data.items():
        put(folder / f"{stem}.xml", xml(stem, boxes))


def labels(folder, data, classes=CLASSES):
    width, height = SIZE
    for stem, boxes in data.items():
        lines = [
            f"{classes.index(name)} {(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f} "
            f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}\n"
            for name, x1, y1, x2, y2 in boxes
        ]
        put(folder / f"{stem}.txt", "".join(lines))


def labelme(name, shapes, **more):
    head = {"version": "5.4.1", "flags": {}, "imagePath": name, "imageData": None}
    return head | {"imageWidth": SIZE[0], "imageHeight": SIZE[1], "shapes": shapes} | more


def shape(label, kind, points, **more):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}, **more}


def labelmes(folder, data, prefix=""):
    for stem, boxes in data.items():
        shapes = [shape(name, "rectangle", [[x2, y1], [x1, y2]]) for name, x1, y1, x2, y2 in boxes]
        put(folder / f"{stem}.json", labelme(f"{prefix}{stem}.jpg", shapes))


def cvat(subsets, classes=CLASSES):
    """`subsets` maps a project's subsets, or "" for a task, to data. A text in place of a box is a shape's XML."""

    def element(box):
        if isinstance(box, str):
            return box
        return '<box label={} occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(quoteattr(box[0]), *box[1:])

    names = "".join(f"<label><name>{escape(name)}</name><type>any</type></label>" for name in classes)
    images = [(subset, *item) for subset, data in subsets.items() for item in data.items()]
    body = "".join(
        f'<image id="{key}" name={quoteattr(stem + ".jpg")} {f"subset={subset!r}" * bool(subset)} width="{SIZE[0]}" '
        f'height="{SIZE[1]}">{"".join(map(element, boxes))}</image>'
        for key, (subset, stem, boxes) in enumerate(images)
    )
    return f"<annotations><version>1.1</version><meta><task><labels>{names}</labels></task></meta>{body}</annotations>"


def as_labelme(root, data, classes=CLASSES):
    pictures(root, data)
    labelmes(root, data)
    return root


def as_cvat(root, data, classes=CLASSES):
    pictures(root / "images", data)
    return put(root / "annotations.xml", cvat({"": data}, classes))


def as_coco(root, data, classes=CLASSES):
    pictures(root, data)
    return put(root / "boxes.json", coco(data, classes))


def as_voc(root, data, classes=CLASSES):
    pictures(root, data)
    xmls(root, data)
    return root


def as_yolo(root, data, classes=CLASSES):
    pictures(root / "images", data)
    labels(root / "labels", data, classes)
    return put(root / "data.yaml", f"train: images\nnames: {json.dumps(classes)}\n")


def contents(image_set):
    """The set in the form of `ALL`."""
    return {
        image.path.stem: [
            (image_set.classes[label], *(round(value, 2) for value in box))
            for label, box in zip(image.labels, image.boxes.tolist(), strict=True)
        ]
        for image in image_set.images
    }
