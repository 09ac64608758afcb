"""The report as one HTML file."""

from pathlib import Path
from typing import Any

import numpy as np

from mmunkad.evaluation.curves import precision_recall, unweighted
from mmunkad.evaluation.matching import Matching
from mmunkad.report.mistakes import Pairs
from mmunkad.report.table import HEADINGS, ClassTable
from mmunkad.runtime.charts import Line, charts
from mmunkad.runtime.drawing import draw_crop
from mmunkad.runtime.files import write_text
from mmunkad.runtime.images import read_image
from mmunkad.runtime.pages import data_uri, render
from mmunkad.runtime.palette import open_set_meta
from mmunkad.structures.records import ImageSet

MOST_CLASSES = 30  # in the curves and the confusion matrix
LINES_A_CHART, CURVE_POINTS = 5, 200
PICTURES, PICTURE_SIDE = 12, 240
OBJECT_COLOUR, DETECTION_COLOUR = "#00c853", "#e6192d"


def write_page(table: ClassTable, matching: Matching, path: Path) -> None:
    images, pairs = table.images, Pairs.of(matching)
    names, confusion = (*images.known, "unknown", "background"), pairs.confusion(matching)
    labels = sorted(np.argsort(-table.objects[:-1], kind="stable")[:MOST_CLASSES].tolist())
    shown = [*labels, images.num_known, images.num_known + 1]
    mistakes = [
        {
            "title": title,
            "count": len(rows),
            "pictures": [_picture(images, matching, pairs, r) for r in rows[:PICTURES]],
        }
        for title, rows in pairs.worst(matching).items()
    ]
    page = render(
        __package__,
        "training.html",
        name=images.name,
        headings=HEADINGS,
        rows=table.rows(),
        about_unknowns=table.about_unknowns(),
        charts=charts("recall", "precision", _curves(table, matching, labels)),
        names=[names[label] for label in shown],
        confusion=confusion[np.ix_(shown, shown)].tolist(),
        left_out=images.num_known - len(labels),
        mistakes=mistakes,
    )
    write_text(path, page)


def _curves(table: ClassTable, matching: Matching, labels: list[int]) -> dict[str, list[Line]]:
    meta = open_set_meta(table.images.known)

    def line(label: int) -> Line:
        precision, recall = precision_recall(matching, label, unweighted(matching))
        points = 100 * np.hstack([recall, precision])[:: len(recall) // CURVE_POINTS + 1]
        dot = 100 * table.correct[label] / np.maximum([table.objects[label], table.found[label]], 1)
        return Line(meta["classes"][label], "#" + bytes(meta["palette"][label]).hex(), points, tuple(dot))

    labels = [label for label in labels if table.objects[label]]
    groups = [labels[start : start + LINES_A_CHART] for start in range(0, len(labels), LINES_A_CHART)]
    titles = (f"Known classes, {number} of {len(groups)}" for number in range(1, len(groups) + 1))
    panels = {title: [line(label) for label in group] for title, group in zip(titles, groups, strict=True)}
    return panels | {"Unknown objects": [line(table.images.num_known)] if table.objects[-1] else []}


def _picture(images: ImageSet, matching: Matching, pairs: Pairs, row: int) -> dict[str, Any]:
    truth, found, thing, detection = matching.truth, matching.detections, pairs.objects[row], pairs.detections[row]
    record = images.images[truth.images[thing] if thing >= 0 else found.images[detection]]
    outlines, words = [], []
    if thing >= 0:
        outlines.append((truth.boxes[thing], OBJECT_COLOUR))
        words.append(images.classes[truth.categories[thing]])
    if detection >= 0:
        outlines.append((found.boxes[detection], DETECTION_COLOUR))
        words.append(f"called {(*images.known, 'unknown')[found.labels[detection]]} {found.scores[detection]:.2f}")
    picture = draw_crop(read_image(record.path), outlines, PICTURE_SIDE, margin=0.6)
    return {"uri": data_uri(picture), "caption": ", ".join(words), "name": record.name}
