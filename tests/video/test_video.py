"""Videos through the job of `detect`, with a stand-in for the model."""

import csv
import json

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from videos import find_squares, frame_with, write

from mmunkad.apis.detect_job import DetectJob
from mmunkad.apis.more_outputs import save_more
from mmunkad.runtime.photos import find_photos
from mmunkad.video.frames import VideoFile
from mmunkad.video.tracking import Tracker

RED, GREEN, BLUE = range(3)
# One object is red but in every fifth frame, where it is blue. The other comes later, and is green.
FLICKERING = [frame_with((RED if n % 5 else BLUE, 2 * n, 4), *[(GREEN, 70 - n, 40)] * (n >= 10)) for n in range(30)]


def detect(path, out, find=find_squares, save=(), **options):
    job = DetectJob(find_photos([path], with_videos=True).paths, out, find, ["red", "green"], "", threads=2, **options)
    return job.run(lambda: save_more(job, save, "unkad_plus")), json.loads((out / "detections.json").read_text())


@pytest.mark.parametrize("suffix", [".mp4", ".MOV", ".mkv", ".avi"])
def test_a_track_keeps_one_label_and_every_frame_its_time(tmp_path, suffix, caplog):
    summary, entries = detect(write(tmp_path / f"in/clip{suffix}", FLICKERING).parent, tmp_path / "out", stride=2)
    tracks = {(entry["track_id"], entry["category_name"]) for entry in entries}
    assert tracks == {(1, "red"), (2, "green")} and summary.unknown_tracks == 0 and not caplog.text
    red = [entry for entry in entries if entry["track_id"] == 1]
    assert [entry["frame"] for entry in red] == list(range(0, 30, 2))
    assert [entry["time"] for entry in red] == pytest.approx(np.arange(0, 3, 0.2))
    assert [entry["bbox"][0] for entry in red] == pytest.approx(range(0, 60, 4), abs=1.5)

    (drawn,) = (tmp_path / "out").glob("*.boxes.mp4")
    assert drawn.read_bytes().index(b"moov") < drawn.read_bytes().index(b"mdat")
    with av.open(str(drawn)) as container:
        frames = list(container.decode(video=0))
        assert (container.streams[0].codec_context.name, frames[0].format.name) == ("h264", "yuv420p")
    assert [frame.time for frame in frames] == pytest.approx(np.arange(0, 3, 0.2))


def test_an_unknown_track_is_reported_once_with_its_best_crop(tmp_path):
    frames = [frame_with((BLUE, 2 * n, 4), *[(GREEN, 60, 40)] * (n == 7)) for n in range(25)]
    summary, entries = detect(write(tmp_path / "clip.mp4", frames), out := tmp_path / "out", save=["csv", "crops"])
    assert summary.unknown_tracks == 1 and {entry["category_name"] for entry in entries} == {"unknown"}  # green blinks
    (track,) = json.loads((out / "unknown_tracks/tracks.json").read_text())["info"]["tracks"]
    assert (track["frame"], track["first_time"], track["last_time"]) == (10, 0, 2.4)
    assert np.asarray(Image.open(out / "unknown_tracks" / track["crop"]))[..., BLUE].mean() > 220
    assert [path.relative_to(out).as_posix() for path in out.glob("crops/*/*")] == ["crops/unknown/clip.mp4.1.jpg"]
    rows = list(csv.DictReader((out / "detections.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["frame"], row["track_id"]) for row in rows] == [(str(n), "1") for n in range(25)]


@pytest.mark.parametrize(("rotation", "corner"), [(90, (0, 80)), (-90, (48, 0)), (180, (80, 48))])
def test_a_turned_video_is_upright(tmp_path, rotation, corner):
    """The rotation is counter-clockwise, as FFmpeg gives it. The square is stored at the top left."""
    frame = next(iter(VideoFile(write(tmp_path / "phone.mov", [frame_with((RED, 0, 0))] * 3, rotation=rotation))))
    assert find_squares(frame.image).boxes[0, :2].tolist() == pytest.approx(corner, abs=1)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_cut_off_file_keeps_what_was_read_and_says_so(tmp_path, suffix, caplog):
    noise = np.random.RandomState(0).randint(0, 40, (90, 64, 96, 3), np.uint8)
    frames = [np.maximum(frame_with((RED, 9, 9)), own) for own in noise]
    path = write(tmp_path / f"clip{suffix}", frames, **({"movflags": "faststart"} if suffix == ".mp4" else {}))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    summary, _ = detect(path, tmp_path / "out")
    assert 20 < summary.images < 80 and not summary.failed and f"clip{suffix}: is cut off" in caplog.text
    assert len(list(VideoFile(next((tmp_path / "out").glob("*.boxes.mp4"))))) == summary.images


def test_a_file_that_is_no_video_costs_only_itself(tmp_path, caplog):
    good = write(tmp_path / "in/good.mp4", FLICKERING)
    (tmp_path / "in/no_index.mp4").write_bytes(good.read_bytes()[:900])
    (tmp_path / "in/list.avi").write_text("ffconcat version 1.0\nfile good.mp4\n")
    summary, entries = detect(tmp_path / "in", tmp_path / "out")
    assert {path.name for path in summary.failed} == {
        "no_index.mp4",
        "list.avi",
    } and "was cut off before" in caplog.text
    assert {entry["file_name"] for entry in entries} == {"good.mp4"}


def test_a_stopped_video_carries_on(tmp_path):
    path, calls = write(tmp_path / "clip.mp4", FLICKERING), []

    def stopping(image):
        calls.append(None)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return find_squares(image)

    with pytest.raises(KeyboardInterrupt):
        detect(path, tmp_path / "out", stopping)
    assert detect(path, tmp_path / "out", stopping)[1] == detect(path, tmp_path / "whole")[1] and len(calls) < 36


@given(st.lists(st.tuples(st.sampled_from([RED, GREEN, BLUE, None]), st.integers(-3, 3)), min_size=2, max_size=20))
def test_a_live_track_keeps_its_first_label(moves):
    tracker, x, labels = Tracker(), 40, {}
    for colour, step in moves:
        x = min(max(x + step, 0), 80)
        found, ids = tracker.with_first_labels(find_squares(frame_with(*[(colour, x, 9)] * (colour is not None))))
        assert len(ids) == (colour is not None)
        for track, label in zip(ids, found.labels, strict=True):
            assert labels.setdefault(track, colour) == label
    assert len(labels) == 1 or any(colour is None for colour, _ in moves)
