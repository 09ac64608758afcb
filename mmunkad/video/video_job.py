"""One video of `mmunkad detect`, in three passes: detect, track, and draw. Results wait on disk, not in memory."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from mmunkad.runtime.drawing import draw_detections
from mmunkad.runtime.files import atomic_path
from mmunkad.runtime.saved_frames import SavedFrames
from mmunkad.runtime.threads import in_order
from mmunkad.structures.detections import ImageDetections
from mmunkad.video.frames import Frame, VideoFile
from mmunkad.video.tracking import Tracker, worth_tracking
from mmunkad.video.writing import write_video

BLINK_RATE = 4  # from so many frames a second, what shows in a single frame is taken for a mistake


def detect_frames(
    video: VideoFile, saved: SavedFrames, find: Callable[[np.ndarray], ImageDetections], threads: int
) -> None:
    """Carries on after the frames that are saved."""

    def detected(frame: Frame) -> tuple[Frame, ImageDetections]:
        return frame, worth_tracking(find(frame.image))

    done = len(saved)
    results = in_order(detected, video.frames(done * video.stride), threads)
    for result in tqdm(results, video.path.name, video.length, initial=done, unit="frame"):
        frame, found = result()
        saved.add(frame.number, frame.time or 0, found)


def track_frames(video: VideoFile, saved: SavedFrames) -> None:
    """Give each track the label that most of its kept detections have."""
    tracker, votes, lengths = Tracker(video.rate), defaultdict[int, Counter](Counter), Counter[int]()
    for number, found in saved.detected():
        found, ids = tracker(found)
        saved.set_tracks(number, found, ids)
        lengths.update(ids.tolist())
        for track, label in zip(ids[found.kept].tolist(), found.labels[found.kept].tolist(), strict=True):
            votes[track][label] += 1
    shortest = 2 if video.rate >= BLINK_RATE and len(saved) > 2 else 1
    for number, _, found, ids in saved.tracked():
        labels = np.array([votes[track].most_common(1)[0][0] for track in ids.tolist()], np.int64)
        kept = np.array([lengths[track] >= shortest for track in ids.tolist()], bool)
        saved.set_tracks(number, found._replace(labels=labels, kept=kept).where(kept), ids[kept])


def draw_frames(video: VideoFile, saved: SavedFrames, known: Sequence[str], path: Path) -> None:
    def pictures() -> Iterator[tuple[float, Image.Image]]:
        both = zip(video, saved.tracked(), strict=True)
        for frame, (_, time, found, ids) in tqdm(both, path.name, len(saved), unit="frame"):
            yield time, draw_detections(frame.image, found.boxes, found.scores, found.labels, known, ids)

    with atomic_path(path) as partial:
        write_video(pictures(), video.rate, partial, path)
