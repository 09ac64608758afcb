"""Each track at its best, and the folder in which the unknown ones wait for `mmunkad review`."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmunkad.runtime.results import Result
from mmunkad.runtime.saved_folders import save_crop
from mmunkad.structures.tracks import FORMAT, TRACKS
from mmunkad.video.frames import VideoFile


class Track(NamedTuple):
    id: int
    label: int
    first: float | None  # seconds
    last: float | None
    best: Result  # the frame in which it scores highest
    row: int  # its place there

    @property
    def score(self) -> float:
        return float(self.best.found.scores[self.row])

    @property
    def box(self) -> np.ndarray:
        return self.best.found.boxes[self.row]


def tracks_of(frames: Iterable[Result]) -> list[Track]:
    """From one video's frames, in order."""
    tracks: dict[int, Track] = {}
    for frame in frames:
        assert frame.track_ids is not None
        for row, own in enumerate(frame.track_ids.tolist()):
            now = Track(own, int(frame.found.labels[row]), frame.time, frame.time, frame, row)
            before = tracks.get(own, now)
            tracks[own] = (now if now.score > before.score else before)._replace(first=before.first, last=now.last)
    return list(tracks.values())


def best_images(tracks: Sequence[Track], stride: int) -> Iterator[tuple[np.ndarray, list[Track]]]:
    """Each frame that is the best of some of one video's `tracks`, with those."""
    by_frame = defaultdict(list)
    for track in tracks:
        by_frame[track.best.frame].append(track)
    for frame in VideoFile(tracks[0].best.path, stride) if tracks else ():
        if own := by_frame.pop(frame.number, None):
            yield frame.image, own
        if not by_frame:
            return


def write_unknown_tracks(
    videos: Iterable[Sequence[Track]], stride: int, known: Sequence[str], model: str, folder: Path
) -> None:
    """A COCO data set of the best frames, with the model's known boxes as labels. Its `info` lists the tracks."""
    images, boxes, listed = list[dict](), list[dict](), list[dict[str, Any]]()
    for image, tracks in (pair for own in videos for pair in best_images(own, stride)):
        frame, image_id = tracks[0].best, len(images) + 1
        (path := folder / "frames" / f"{frame.name}.{frame.frame}.jpg").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path, quality=95)
        size = {"width": image.shape[1], "height": image.shape[0]}
        images.append({"id": image_id, "file_name": path.relative_to(folder).as_posix(), **size})
        for entry in (entry for entry in frame.entries(known) if not entry["unknown"]):
            own = {key: entry[key] for key in ("category_id", "bbox")}
            boxes.append({"id": len(boxes) + 1, "image_id": image_id, "iscrowd": 0, **own})
        for track in tracks:
            save_crop(image, track.box, folder / (crop := f"crops/{frame.name}.{track.id}.jpg"))
            listed.append(
                {"video": frame.name, "track_id": track.id, "first_time": track.first, "last_time": track.last}
                | {
                    "frame": frame.frame,
                    "image_id": image_id,
                    "box": track.box.tolist(),
                    "score": track.score,
                    "crop": crop,
                }
            )
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(known)]
    info = {"mmunkad_tracks_format": FORMAT, "model": model, "tracks": listed}
    coco = {"info": info, "images": images, "annotations": boxes, "categories": categories}
    (folder / TRACKS).write_text(json.dumps(coco, indent=1), "utf-8")
