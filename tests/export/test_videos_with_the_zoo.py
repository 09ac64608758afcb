"""From a video to named tracks, with a real model."""

import numpy as np
import pytest
from videos import write

import mmunkad
from mmunkad.cli.main import main
from mmunkad.review.session import Review
from mmunkad.runtime.images import read_image

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def frames(data):
    return [np.roll(read_image(data / "test/test_001.jpg"), shift, 1) for shift in range(4)]


def test_unknown_tracks_are_ready_for_review(frames, tmp_path, capsys):
    main(["detect", str(write(tmp_path / "clip.mp4", frames)), "--out", str(out := tmp_path / "out")])
    assert f"To name them: mmunkad review {out}" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="no box has been named"):
        main(["review", str(out), "--write", str(tmp_path / "set")])
    Review(out / "unknown_tracks").decide({"action": "name", "boxes": [0], "name": "thing"})
    main(["review", str(out), "--write", str(tmp_path / "set")])
    main(["check", str(tmp_path / "set")])
    assert "thing" in capsys.readouterr().out


def test_any_iterable_of_frames_is_tracked(frames):
    detector = mmunkad.OpenSetDetector()
    first, later = detector.track(iter(frames), stride=2)
    assert (
        (first.frame, later.frame) == (0, 2)
        and 1 in first.pred_instances.track_ids
        and 1 in later.pred_instances.track_ids
    )
    converted, found = detector.to_supervision(later), later.pred_instances
    assert (
        converted.xyxy.tolist() == found.bboxes.tolist() and converted.tracker_id.tolist() == found.track_ids.tolist()
    )
    assert "unknown" in converted.data["class_name"]
