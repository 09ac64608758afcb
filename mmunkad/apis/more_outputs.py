"""What `detect` writes at its end: the forms of `--save`, and the unknown tracks of videos."""

import logging
from collections.abc import Collection
from pathlib import Path

from mmunkad.apis.detect_job import DetectJob
from mmunkad.runtime.files import atomic_path, write_folder
from mmunkad.runtime.images import read_image
from mmunkad.runtime.photos import is_video
from mmunkad.runtime.results import write_csv
from mmunkad.runtime.saved_folders import class_folders, save_crop, write_yolo
from mmunkad.structures.tracks import UNKNOWN_TRACKS

FORMS = ("yolo", "csv", "crops")

logger = logging.getLogger(__name__)


def save_more(job: DetectJob, forms: Collection[str], model: str) -> None:
    """`model` is a zoo name, or an absolute path."""
    videos = [name for name, path in job.done().items() if is_video(path)]
    photos, version = [name for name, path in job.done().items() if not is_video(path)], job.version()
    if "csv" in forms:
        with atomic_path(job.out / "detections.csv") as partial:
            write_csv(job.results(job.done()), job.known, partial)
    if "yolo" in forms and videos:
        logger.warning("note: --save yolo leaves out the frames of videos")
    if "yolo" in forms and photos:
        write_folder(job.out / "yolo", version, lambda to: write_yolo(photos, job.results(photos), job.known, to))
    if "crops" in forms:
        write_folder(job.out / "crops", version, lambda to: _write_crops(job, photos, videos, to))
    if videos:
        from mmunkad.video.best_frames import tracks_of, write_unknown_tracks

        unknown = [[own for own in tracks_of(job.results([name])) if own.label == len(job.known)] for name in videos]
        job.summary.unknown_tracks = sum(map(len, unknown))
        if any(unknown):
            folder = job.out / UNKNOWN_TRACKS
            write_folder(folder, version, lambda to: write_unknown_tracks(unknown, job.stride, job.known, model, to))


def _write_crops(job: DetectJob, photos: list[str], videos: list[str], folder: Path) -> None:
    """A photo's are numbered by falling score. A video gives the best of each track, numbered by its id."""
    places = [folder / name for name in class_folders(job.known)]
    for result in (own for own in job.results(photos) if own.found.kept.any()):
        image, found = read_image(result.path), result.found.where(result.found.kept)
        for number, row in enumerate((-found.scores).argsort(kind="stable"), 1):
            save_crop(image, found.boxes[row], places[found.labels[row]] / f"{result.name}.{number}.jpg")
    for name in videos:
        from mmunkad.video.best_frames import best_images, tracks_of

        for image, tracks in best_images(tracks_of(job.results([name])), job.stride):
            for track in tracks:
                save_crop(image, track.box, places[track.label] / f"{name}.{track.id}.jpg")
