"""The protocols written the plain, slow way, sharing no code with the package. A figure is None if not defined."""

from collections import Counter, namedtuple

import numpy as np

Found = namedtuple("Found", "record box score label kept")


def iou(a, b):
    overlap = max(min(a[2], b[2]) - max(a[0], b[0]) + 1, 0) * max(min(a[3], b[3]) - max(a[1], b[1]) + 1, 0)
    return overlap / ((a[2] - a[0] + 1) * (a[3] - a[1] + 1) + (b[2] - b[0] + 1) * (b[3] - b[1] + 1) - overlap)


def percent(numerator, denominator):
    return 100 * numerator / denominator if denominator else None


def mean(values):
    values = [value for value in values if value is not None]
    return sum(values) / len(values) if values else None


class Reference:
    def __init__(self, image_set, detections, strict=False, count_difficult=False):
        self.records, self.unknown = image_set.images, image_set.num_known
        self.strict, self.count_difficult = strict, count_difficult
        columns = (detections.images, detections.boxes, detections.scores, detections.labels, detections.kept)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        found = [Found(self.records[image], *rest) for image, *rest in rows]
        self.found = sorted(found, key=lambda d: (-d.score, d.record.name, d.box, not d.kept))
        self.closed = [record for record in self.records if record.closed]
        self.wild = [r for r in self.records if not r.closed and all(label >= self.unknown for label in r.labels)]

    def counts(self, record, index):
        return not record.crowd[index] and (self.count_difficult or not record.difficult[index])

    def boxes_of(self, record, label):
        return [index for index, own in enumerate(record.labels) if min(own, self.unknown) == label]

    def objects(self, label, records):
        return sum(self.counts(record, index) for record in records for index in self.boxes_of(record, label))

    def lands_on(self, d, indices):
        best = max(indices, key=lambda index: iou(d.box, d.record.boxes[index].tolist()), default=None)
        overlap = 0 if best is None else iou(d.box, d.record.boxes[best].tolist())
        return best if (overlap > 0.5 if self.strict else overlap >= 0.5) else None

    def misnamed(self, d):
        """The unknown object under a known-labelled detection."""
        index = self.lands_on(d, [i for i in self.boxes_of(d.record, self.unknown) if self.counts(d.record, i)])
        return None if index is None or d.label == self.unknown else (d.record.name, index)

    def judge(self, found):
        """Pairs of a detection and True (right), False (wrong) or None (neither)."""
        taken, verdicts = set(), []
        for d in found:
            own = sorted(self.boxes_of(d.record, d.label), key=lambda index: not self.counts(d.record, index))
            index = self.lands_on(d, own)
            if index is not None and not self.counts(d.record, index):
                verdicts.append((d, None))
            else:
                verdicts.append((d, index is not None and (d.record.name, index) not in taken))
                taken.add((d.record.name, index))
        return verdicts

    def curve(self, label, records):
        """A (detection, tp, fp) after each detection of the class."""
        tp, fp, points = 0, 0, []
        for d, right in self.judge([d for d in self.found if d.label == label and d.record in records]):
            tp, fp = tp + (right is True), fp + (right is False)
            points.append((d, tp, fp))
        return points

    def ap(self, label, records, eleven_points=False):
        if not (objects := self.objects(label, records)):
            return None
        points = [(tp / objects, tp / (tp + fp)) for _, tp, fp in self.curve(label, records) if tp]
        levels = np.arange(0, 1.1, 0.1) if eleven_points else [hit / objects for hit in range(1, objects + 1)]
        return 100 * mean(max((p for recall, p in points if recall >= level), default=0) for level in levels)

    def mean_ap(self, records, eleven_points=False):
        return mean(self.ap(label, records, eleven_points) for label in range(self.unknown))

    def open_set_errors(self, counts=lambda d: d.kept):
        errors = [self.misnamed(d) for d in self.found if counts(d) and self.misnamed(d)]
        return {"A_OSE": len(errors), "misnamed_objects": len(set(errors))}

    def unknown_recall(self, cap=None):
        found = [[d for d in self.found if d.label == self.unknown and d.record is r][:cap] for r in self.records]
        hits = sum(right is True for own in found for _, right in self.judge(own))
        return percent(hits, self.objects(self.unknown, self.records))


def unkad(image_set, detections):
    ref, count = Reference(image_set, detections), Counter()
    for d, right in ref.judge([d for d in ref.found if d.kept]):
        if right is None:
            continue
        if d.label == ref.unknown:
            count["TP_o" if right else "FP_u"] += 1
            count["annotated"] += not d.record.closed
        else:
            count["TP_c" if right else "FP_o" if d.record in ref.wild or ref.misnamed(d) else "FP_c"] += 1
    names = ("TP_c", "FP_c", "FP_o", "TP_o", "FP_u")
    tp_c, fp_c, fp_o, tp_o, fp_u = (count[name] for name in names)
    recall, precision = percent(tp_o, ref.objects(ref.unknown, ref.records)), percent(tp_o, tp_o + fp_u)
    inflation = percent(tp_c * (tp_c + fp_c + tp_o + fp_o), (tp_c + fp_c) * (tp_c + tp_o))
    return {
        **{name: count[name] for name in names},
        **ref.open_set_errors(),
        "mAP": ref.mean_ap(ref.closed or ref.records, eleven_points=True),
        "mAP_all": ref.mean_ap(ref.records, eleven_points=True),
        "WI": None if inflation is None else inflation - 100,
        "WI_no_rej": percent(fp_o, tp_c + fp_c),
        "U_recall": recall,
        "U_precision": precision,
        "U_F1": recall and 2 * recall * precision / (recall + precision),
        "U_AP": ref.ap(ref.unknown, ref.records),
        "U_precision_annotated": percent(tp_o, count["annotated"]),
        "U_recall_100": ref.unknown_recall(100),
    }


def owod(image_set, detections):
    ref, errors, judged = Reference(image_set, detections, strict=True), 0, 0
    for label in range(ref.unknown):
        objects, points = ref.objects(label, ref.records), ref.curve(label, ref.records)
        if objects and points:
            distances = [abs(tp / objects - 0.8) for _, tp, _ in points]
            points = points[: distances.index(min(distances)) + 1]
            errors += sum(ref.misnamed(d) is not None for d, _, _ in points)
            judged += points[-1][1] + points[-1][2]
    return {
        **ref.open_set_errors(lambda d: d.score >= 0.05),
        "mAP": ref.mean_ap(ref.records),
        "mAP_11_point": ref.mean_ap(ref.records, eleven_points=True),
        "mAP_closed": ref.mean_ap(ref.closed),
        "WI": percent(errors, judged),
        "U_recall": ref.unknown_recall(),
        "U_AP": ref.ap(ref.unknown, ref.records),
    }


def dhamija(image_set, detections):
    ref = Reference(image_set, detections, count_difficult=True)
    figures = {"mAP": ref.mean_ap(ref.closed, eleven_points=True)}
    for level in (0.1, 0.3, 0.5):
        closed, opened = 0, 0
        for label in range(ref.unknown):
            objects, points = ref.objects(label, ref.closed), ref.curve(label, ref.closed)
            if objects and points and points[-1][1]:
                last = next((point for point in points if sum(point[1:]) == sum(points[-1][1:])), None)
                reaching = [point for point in points if point[1] / objects >= level and sum(point[1:])] or [last]
                wild = [place for place, d in enumerate(ref.found) if d.label == label and d.record in ref.wild]
                places = {id(d): place for place, d in enumerate(ref.found)}
                closed += max(tp / (tp + fp) for _, tp, fp in reaching)
                opened += max(tp / (tp + fp + sum(w < places[id(d)] for w in wild)) for d, tp, fp in reaching)
        figures[f"WI_{level}"] = percent(closed - opened, opened)
    return figures
