"""The exported file, run by plain ONNX Runtime, against the model in PyTorch."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from support import run

import mmunkad
from mmunkad.cli.main import main
from mmunkad.errors import UserError
from mmunkad.export.agreement import Agreement
from mmunkad.models.rules import RejectionRule
from mmunkad.runtime.images import read_image
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.voc_classes import VOC_CLASSES
from mmunkad.teaching import tuning

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def zoo_file(tmp_path_factory):
    main(["export", "--out", str(path := tmp_path_factory.mktemp("export") / "zoo.onnx")])
    return path


def agreement(path, detector, images):
    """Of all detections down to a score of 0.05."""
    session, counts = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), Agreement()
    for image in images:
        exported = session.run(["boxes", "scores", "labels", "kept"], {"image": image})
        counts.add(ImageDetections(*exported), ImageDetections.of(detector(image, keep_all=True)[0].pred_instances))
    assert counts.compared >= 20
    return counts.share


def shapes(data):
    """Square images, a wide one and a tall one."""
    a, b, c = (read_image(data / f"test/test_00{number}.jpg") for number in (1, 2, 3))
    return [a, b, c, np.hstack([a, b, c]), np.vstack([b, c]), np.vstack([np.hstack([a, b]), np.hstack([c, a])])]


def test_agreement_by_hand():
    def found(*rows):
        rows = np.float32(rows)
        return ImageDetections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int), rows[:, 4] > 0.5)

    a = found([0, 0, 100, 100, 0.9, 0], [0, 0, 9, 9, 0.6, 1], [50, 50, 60, 60, 0.3, 1], [7, 7, 8, 8, 0.01, 1])
    b = found([1, 0, 100, 100, 0.89, 0], [0, 0, 9, 9, 0.6, 2], [50, 50, 60, 60, 0.2, 1])
    (counts := Agreement()).add(a, b)
    assert (counts.compared, counts.agreeing) == (6, 2)


def test_the_file_keeps_its_contract(zoo_file):
    model = onnx.load(zoo_file)
    onnx.checker.check_model(model)
    assert [opset.domain for opset in model.opset_import] == [""]
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == [
        "image",
        "boxes",
        "scores",
        "labels",
        "kept",
    ]
    assert json.loads({own.key: own.value for own in model.metadata_props}["names"]) == [*VOC_CLASSES, "unknown"]


def test_the_zoo_on_real_empty_and_tiny_photos(zoo_file, sample):
    photos = [read_image(path) for path in sorted((sample / "coco/val2017").iterdir())[:5]]
    odd = [np.full((300, 400, 3), 200, np.uint8), photos[0][:1, :1], photos[0][:2]]
    assert agreement(zoo_file, mmunkad.OpenSetDetector(precision="fp32", device="cpu"), photos + odd) >= 0.98


def test_a_huge_photo(zoo_file, sample):
    paths = sorted((sample / "VOCdevkit/VOC2007/JPEGImages").iterdir())[:6]
    huge = np.hstack([np.asarray(Image.open(path).resize((1500, 1200))) for path in paths])
    assert agreement(zoo_file, mmunkad.OpenSetDetector(precision="fp32", device="cpu"), [huge]) >= 0.95


def test_the_snippet_in_the_docs_needs_no_mmunkad(zoo_file, sample, tmp_path):
    (snippet,) = re.findall(
        r"```python\n(import json.*?)```", (Path(__file__).parents[2] / "docs/export.md").read_text(), re.S
    )
    (tmp_path / "model.onnx").symlink_to(zoo_file)
    (tmp_path / "photo.jpg").symlink_to(sample / "VOCdevkit/VOC2007/JPEGImages/000001.jpg")
    blocked = "import sys; sys.modules.update(torch=None, mmunkad=None, onnx=None)\n"
    assert "person" in run("-c", blocked + snippet, cwd=tmp_path).stdout


def test_detect_takes_the_file_and_imports_no_torch(zoo_file, sample, tmp_path):
    photo = sample / "VOCdevkit/VOC2007/JPEGImages/000001.jpg"
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "mmunkad",
        "detect",
        photo,
        "--model",
        zoo_file,
        "--out",
        tmp_path,
    ]
    assert not re.search(r"\| +torch\b", subprocess.run(command, capture_output=True, text=True, check=True).stderr)
    names = [entry["category_name"] for entry in json.loads((tmp_path / "detections.json").read_text())]
    detector = mmunkad.OpenSetDetector(zoo_file)
    assert "person" in names and names == [
        [*detector.known, "unknown"][own] for own in detector(photo)[0].pred_instances.labels
    ]
    with pytest.raises(SystemExit, match="give --conf to `mmunkad export`"):
        main(["detect", str(photo), "--model", str(zoo_file), "--conf", "0.5", "--out", str(tmp_path)])
    with pytest.raises(UserError, match="can only detect"):
        detector.save(tmp_path)
    (cut := tmp_path / "cut.onnx").write_bytes(zoo_file.read_bytes()[:100_000])
    with pytest.raises(UserError, match=r"cut\.onnx: is damaged"):
        mmunkad.OpenSetDetector(cut)


def test_a_taught_model(trained, data, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_STEPS", 30)
    detector = mmunkad.OpenSetDetector(trained("unkad_plus"), precision="fp32", device="cpu").teach(data / "test.json")
    detector.export(path := tmp_path / "taught.onnx")
    assert len(detector.known) > 3 and agreement(path, detector, shapes(data)) >= 0.98

    panorama = np.tile(np.hstack(shapes(data)[:3]), (2, 4, 1))  # it gets a closer look, in tiles
    assert agreement(path, detector, [panorama]) >= 0.95
    one_look = detector.model.roi_head.test_cfg.max_per_img + detector.model.roi_head.test_cfg.max_unknown_per_img
    assert len(detector(panorama, keep_all=True)[0].pred_instances) > one_look


def test_the_papers_model_with_direct_prediction_and_not_with_odin(trained, data, tmp_path):
    command = ["export", "--model", str(trained("unkad")), "--out", str(path := tmp_path / "paper.onnx")]
    with pytest.raises(SystemExit, match='the rule "odin" needs the gradient'):
        main([*command, "--rule", "odin"])
    assert not path.exists()
    main(command)
    assert (
        agreement(path, mmunkad.OpenSetDetector(trained("unkad"), precision="fp32", device="cpu"), shapes(data)) >= 0.95
    )


def test_an_export_that_differs_from_its_model_is_not_written(trained, tmp_path):
    class ChoosesInPython(RejectionRule):
        def verdict(self, rois):
            is_small = float(rois.proposals.max()) < 150  # as the traced image is
            return rois.objectness > (1e9 if is_small else -1e9), rois.objectness * 0 + 0.5

    detector = mmunkad.OpenSetDetector(trained("unkad"), rule="none", device="cpu")
    detector.model.roi_head.rules["none"] = ChoosesInPython()
    with pytest.raises(UserError, match="nothing was written"):
        detector.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
