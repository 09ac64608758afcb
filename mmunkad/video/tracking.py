"""Following objects from frame to frame, with ByteTrack (Zhang et al., 2022) from Roboflow's `trackers`."""

import itertools
from typing import Any

import numpy as np
import supervision as sv
from trackers import ByteTrackTracker

from mmunkad.structures.detections import ImageDetections

FAINT = 0.1  # a detection that is not kept may continue a track from this score up, but cannot start one
SAME_OBJECT = 0.7  # an IoU
LOST_SECONDS, LOST_FRAMES = 1, 3  # how long a track outlives its object: the longer of the two
CAMERA_RATE = 30


def worth_tracking(found: ImageDetections) -> ImageDetections:
    """One box for each object, whatever its labels."""
    found = found.where(found.kept | (found.scores >= FAINT))
    rows: dict = {"row": np.arange(len(found.kept))}
    ranked = sv.Detections(found.boxes, confidence=(found.scores + found.kept) / 2, data=rows)
    return found.where(np.sort(ranked.with_nms(SAME_OBJECT, class_agnostic=True).data["row"]))


class Tracker:
    """Takes the frames in order, `rate` of them a second. It ignores labels, so a track survives a new one."""

    def __init__(self, rate: float | None = None) -> None:
        patience = max(round(LOST_SECONDS * (rate or CAMERA_RATE)), LOST_FRAMES)
        self._tracker = ByteTrackTracker(patience, track_activation_threshold=0.5, high_conf_det_threshold=0.5)
        self._numbers = itertools.count(1)
        self._ids: dict[int, int] = {}  # ours, by ByteTrack's
        self._labels: dict[int, int] = {}
        self._newcomers: dict[int, np.ndarray] = {}  # the boxes that were first seen in the last frame

    def __call__(self, found: ImageDetections) -> tuple[ImageDetections, np.ndarray]:
        """The detections that are on a track, and their track ids, from 1."""
        found = worth_tracking(found)
        rows: dict = {"row": np.arange(len(found.kept))}
        tracked: Any = self._tracker.update(sv.Detections(found.boxes, confidence=found.kept * 0.8 + 0.1, data=rows))
        ids, newcomers = np.zeros(len(found.kept), np.int64), {}
        for row, theirs in zip(tracked.data.get("row", ()), tracked.tracker_id, strict=True):
            if theirs >= 0:
                ids[row] = self._ids[theirs] = self._ids.get(theirs) or self._id_of_newcomer(found.boxes[row])
            elif found.kept[row]:  # ByteTrack numbers an object only when it has seen it twice
                ids[row] = next(self._numbers)
                newcomers[int(ids[row])] = found.boxes[row]
        alive = {track.tracker_id for track in self._tracker.tracks}
        self._ids, self._newcomers = {key: own for key, own in self._ids.items() if key in alive}, newcomers
        return found.where(ids > 0), ids[ids > 0]

    def _id_of_newcomer(self, box: np.ndarray) -> int:
        if not self._newcomers:
            return next(self._numbers)
        overlaps = sv.box_iou_batch(box[None], np.stack(list(self._newcomers.values())))[0]
        del self._newcomers[nearest := list(self._newcomers)[overlaps.argmax()]]
        return nearest

    def with_first_labels(self, found: ImageDetections) -> tuple[ImageDetections, np.ndarray]:
        """As calling it, but each detection has the label that its track began with."""
        found, ids = self(found)
        alive = {*self._ids.values(), *self._newcomers}
        labels = dict(zip(ids.tolist(), found.labels.tolist(), strict=True)) | self._labels
        self._labels = {key: label for key, label in labels.items() if key in alive}
        return found._replace(labels=np.array([labels[own] for own in ids], np.int64), kept=ids > 0), ids
