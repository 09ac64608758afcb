"""The shipped model, through `mmunkad detect` and `OpenSetDetector`."""

import functools
import io
import json
import re
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, init_detector
from PIL import Image
from support import TOOLS, run
from torchvision.ops import box_area, box_iou

import mmunkad
from mmunkad.checkpoints.zoo import WEIGHTS
from mmunkad.cli.main import main
from mmunkad.errors import UserError
from mmunkad.runtime.photos import find_photos
from mmunkad.structures.voc_classes import VOC_CLASSES

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def detector():
    return mmunkad.OpenSetDetector()


@pytest.fixture(scope="module")
def photo():
    """A public-domain portrait that Matplotlib ships."""
    from matplotlib.cbook import get_sample_data

    return Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).convert("RGB").crop((0, 0, 500, 600))


def best_box(detector, image):
    """The largest box that is kept, which is the sitter's."""
    boxes = detector(image)[0].pred_instances.bboxes.cpu()
    return boxes[box_area(boxes).argmax(), None]


def rotated(photo, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


SAVED = {
    "a.png": lambda photo, path: photo.convert("RGBA").save(path),
    "a.webp": lambda photo, path: photo.save(path),
    "grey.jpg": lambda photo, path: photo.convert("L").save(path),
    "cmyk.jpg": lambda photo, path: photo.convert("CMYK").save(path),
    "16-bit.tiff": lambda photo, path: Image.fromarray(np.asarray(photo.convert("L")) * np.uint16(257)).save(path),
    "rotated.jpg": rotated,
    "a.gif": lambda photo, path: photo.save(path),
    "thermal.tiff": lambda photo, path: Image.fromarray(20 + np.asarray(photo.convert("L"), "f") / 12).save(path),
}


@pytest.mark.parametrize("name", SAVED)
def test_any_kind_of_file_gives_the_box_as_a_viewer_shows_it(detector, photo, tmp_path, name):
    SAVED[name](photo, tmp_path / name)
    assert box_iou(best_box(detector, tmp_path / name), best_box(detector, photo)) > 0.85


def test_arrays_and_all_sizes(detector, photo):
    box = best_box(detector, photo)
    assert torch.equal(best_box(detector, np.asarray(photo)), box)
    assert box_iou(best_box(detector, photo.resize((6500, 7800))) / 13, box) > 0.9
    (tiny,) = detector([photo.resize((1, 1))], keep_all=True)
    assert tiny.ori_shape == (1, 1) and (tiny.pred_instances.bboxes <= 1.001).all()


def test_bytes_and_open_files(detector, photo):
    photo.save(file := io.BytesIO(), "PNG")
    for source in (file.getvalue(), io.BytesIO(file.getvalue())):
        assert torch.equal(best_box(detector, source), best_box(detector, photo))
    with pytest.raises(UserError, match="is no image"):
        detector([3])


@torch.no_grad()
def test_the_three_steps_on_a_batch_give_each_photos_detections(photo):
    detector, photos = mmunkad.OpenSetDetector(precision="fp32"), [photo, photo.crop((0, 0, 500, 300))]
    batch = detector.prepare(photos)
    outputs = detector.model.network(batch.inputs, batch.sizes)
    assert outputs.logits.shape == (2, 300, 22) and outputs.boxes.shape == (2, 300, 1, 4)
    for found, sample in zip(detector.model.postprocess(outputs, batch.views), detector(photos), strict=True):
        assert len(sample.pred_instances) > 0
        torch.testing.assert_close(found.bboxes[found.kept], sample.pred_instances.bboxes, atol=0.05, rtol=0)


def test_more_false_alarms_keep_more_and_change_no_known_detection(sample):
    photo = sample / "VOCdevkit/VOC2007/JPEGImages/000001.jpg"
    few, many = (mmunkad.OpenSetDetector(false_alarms=rate)(photo)[0].pred_instances for rate in (0.01, 10))
    assert VOC_CLASSES.index("person") in few.labels
    assert (few.labels == 20).sum() < (many.labels == 20).sum()
    assert torch.equal(few.bboxes[few.labels < 20], many.bboxes[many.labels < 20])
    assert (box_iou(many.bboxes[many.labels == 20], many.bboxes[many.labels < 20]) < 0.5).all()


def test_everything_in_a_folder_is_read_or_named(photo, tmp_path, capsys):
    small, folder = photo.resize((50, 60)), tmp_path / "photos"
    folder.mkdir()
    (tmp_path / "phone").mkdir()
    shutil.copy(Path(__file__).parents[1] / "data/red_above_blue.heic", tmp_path / "phone/phone.HEIC")
    (folder / "linked").symlink_to(tmp_path / "phone")
    small.save(folder / "pages.tif", save_all=True, append_images=[small])
    small.save(folder / "stereo.mpo", save_all=True, append_images=[small])
    small.resize((70_000, 20)).save(folder / "strip.png")
    (folder / "raw.dng").touch()
    main(["detect", str(folder), "--all", "--out", str(tmp_path / "out")])
    names = {entry["file_name"] for entry in json.loads((tmp_path / "out/detections.json").read_text())}
    assert names == {"linked/phone.HEIC", "pages.tif", "stereo.mpo", "strip.png"}
    assert Image.open(tmp_path / "out/strip.png.boxes.jpg").width == 65_500
    said = capsys.readouterr().err
    assert "page 2 of 2 not used" in said and "(1 .dng)" in said


def test_earlier_results_are_never_lost(photo, tmp_path):
    for name in "ab":
        photo.save(tmp_path / f"{name}.jpg")
    out = ["--out", str(tmp_path / "out"), "--no-pictures"]
    main(["detect", str(tmp_path / "a.jpg"), *out])
    first = (tmp_path / "out/detections.json").read_text()
    with pytest.raises(SystemExit, match=r"typo\.jpg: no such"):
        main(["detect", str(tmp_path / "typo.jpg"), *out])
    assert (tmp_path / "out/detections.json").read_text() == first
    main(["detect", str(tmp_path / "b.jpg"), *out])
    assert (tmp_path / "out/detections.old-1.json").read_text() == first


def test_a_stopped_command_leaves_its_results_and_carries_on(data, tmp_path):
    command = ["-m", "mmunkad", "detect", *sorted((data / "train").iterdir())[:20], "--all", "--out", tmp_path]
    done = 0
    for how in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        restored = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
        with subprocess.Popen([sys.executable, *command], preexec_fn=restored) as process:
            while len(list(tmp_path.glob("*.jpg"))) < done + 3:
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(how)
        saved = {entry["file_name"] for entry in json.loads((tmp_path / "detections.json").read_text())}
        drawn = len(list(tmp_path.glob("*.jpg")))
        assert drawn < 20 and len(saved) >= (done + 1 if how == signal.SIGKILL else drawn)
        done = drawn
    assert int(re.search(r"in 20 images \((\d+) done before", run(*command).stdout)[1]) >= done


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(model="unkad_pluss"), 'did you mean "unkad_plus"'),
        (dict(model="standard"), "ships with no weights"),
        (dict(device="cuda:9"), "give --device cpu"),
        (dict(device="mps"), "give cpu, cuda"),
        (dict(rule="odin"), "its rules are"),
        (dict(model="unkad_dinov2", false_alarms=1), "no false-alarm setting"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(UserError, match=message):
        mmunkad.OpenSetDetector(**options)


def test_a_broken_file_is_named_and_the_rest_are_kept_apart(photo, tmp_path):
    for name in ("a/x.jpg", "a/x.png", "b/x.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        photo.save(tmp_path / name)
    (tmp_path / "a/broken.jpg").write_text("not a photo")
    done = run("-m", "mmunkad", "detect", "a", "b", "a/typo.jpg", "--out", "out", check=False, cwd=tmp_path)
    assert done.returncode == 1 and "broken.jpg" in done.stdout and "Traceback" not in done.stdout
    assert "typo.jpg: no such image file" in done.stdout
    entries = json.loads((tmp_path / "out/detections.json").read_text())
    assert {entry["file_name"] for entry in entries} == {"a/x.jpg", "a/x.png", "b/x.jpg"}
    assert len({entry["image_id"] for entry in entries}) == len(list((tmp_path / "out").rglob("*.jpg"))) == 3
    assert set(find_photos([tmp_path / "b"]).paths) == {"x.jpg"}


def test_an_input_is_never_overwritten(photo, tmp_path):
    photo.save(tmp_path / "x.jpg")
    original = (tmp_path / "x.jpg").read_bytes()
    for _ in range(2):
        main(["detect", str(tmp_path), "--out", str(tmp_path)])
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["detections.json", "x.boxes.jpg", "x.jpg"]
    assert (tmp_path / "x.jpg").read_bytes() == original
    with pytest.raises(SystemExit, match="would be overwritten"):
        main(["detect", str(tmp_path / "x.jpg"), str(tmp_path / "x.boxes.jpg"), "--out", str(tmp_path)])


def test_a_run_works_after_it_is_moved_and_its_data_is_gone(trained, data, tmp_path):
    moved, photo = shutil.copytree(trained("unkad_plus"), tmp_path / "moved"), data / "test/test_001.jpg"
    photo, away = shutil.copy(photo, tmp_path), data.rename(data.with_name("away"))
    try:
        main(["detect", photo, "--model", str(moved), "--all", "--no-pictures", "--out", str(tmp_path / "out")])
    finally:
        away.rename(data)
    entries = json.loads((tmp_path / "out/detections.json").read_text())
    assert {"unknown"} < {entry["category_name"] for entry in entries} <= {"ball", "crate", "tent", "unknown"}


def test_the_shipped_model_on_real_images_through_each_interface(sample, detector, tmp_path):
    config, checkpoint = mmunkad.config_path("unkad_plus"), mmunkad.checkpoint_path("unkad_plus")
    run(TOOLS / "test.py", config, checkpoint, "--voc-coco", sample, "--work-dir", tmp_path)
    tested = {result["set"]: result for result in json.loads((tmp_path / "metrics.json").read_text())["results"]}
    assert tested["closed"]["mAP"] > 75 and tested["wr1"]["U_F1"] > 25

    photos = sorted(map(str, (sample / "coco/val2017").iterdir()))
    main(["detect", *photos, "--all", "--no-pictures", "--out", str(tmp_path)])
    scoring = ["--voc-coco", sample, "--set", "coco", "--detections", tmp_path / "detections.json"]
    main(["evaluate", *map(str, scoring), "--json", str(tmp_path / "coco.json")])
    evaluated = json.loads((tmp_path / "coco.json").read_text())
    for key in ("mAP", "U_F1", "U_AP", "A_OSE"):
        assert evaluated[key] == pytest.approx(tested["coco"][key], abs=0.3)

    (theirs,) = DetInferencer(config, checkpoint, show_progress=False)(photos[0])["predictions"]
    np.testing.assert_allclose(theirs["bboxes"], detector(photos[0], True)[0].pred_instances.bboxes.cpu(), atol=1e-3)


def test_mmdetection_has_a_colour_for_each_class_of_the_zoo():
    meta = init_detector(
        mmunkad.config_path("unkad_plus"), mmunkad.checkpoint_path("unkad_plus"), device="cpu"
    ).dataset_meta
    assert len(meta["palette"]) == len(meta["classes"]) == 21


def test_the_zoo_is_small_and_its_cards_follow_from_its_records():
    assert sum(path.stat().st_size for path in WEIGHTS.iterdir()) <= 40e6
    documents = runpy.run_path(str(TOOLS / "publish.py"))["documents"]()
    assert len(documents) == 7 and all(path.read_text("utf-8") == text for path, text in documents.items())
