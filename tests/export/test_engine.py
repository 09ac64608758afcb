"""The compiled model that `detect` and `OpenSetDetector` use by default."""

import json
import re
import shutil
import subprocess
import sys

import pytest

import mmunkad
from mmunkad.apis import engines
from mmunkad.cli.main import main
from mmunkad.errors import UserError
from mmunkad.export import graph
from mmunkad.export.agreement import Agreement
from mmunkad.runtime import compiled
from mmunkad.runtime.images import read_image

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def default_engine(monkeypatch):
    monkeypatch.delenv("MMUNKAD_ENGINE")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    engines._installation.cache_clear()


def agreement(a, b, paths):
    counts = Agreement()
    for image in map(read_image, paths):
        counts.add(a.finder.find(image), b.finder.find(image))
    assert counts.compared >= 20
    return counts.share


def test_the_zoo_compiles_once_and_then_starts_without_torch(sample, tmp_path, caplog):
    photos = sorted((sample / "coco/val2017").iterdir())[:6]
    ours, reference = mmunkad.OpenSetDetector(device="cpu"), mmunkad.OpenSetDetector(engine="torch", precision="fp32")
    assert agreement(ours, reference, photos) >= 0.75  # bf16 moves scores, in PyTorch too
    assert "Compiling" in caplog.text and "warning" not in caplog.text

    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "mmunkad",
        "detect",
        *photos,
        "--device",
        "cpu",
        "--out",
        tmp_path,
    ]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "Compiling" not in said and not re.search(r"\| +(torch|openvino_telemetry)\b", said)
    scores = [entry["score"] for entry in json.loads((tmp_path / "detections.json").read_text())]
    assert scores == pytest.approx(
        [score for own in ours(photos) for score in own.pred_instances.scores.tolist()], abs=1e-6
    )


@pytest.mark.parametrize("has_openvino", [True, False])
def test_in_fp32_it_gives_what_pytorch_gives(trained, data, monkeypatch, caplog, has_openvino):
    if not has_openvino:
        monkeypatch.setattr(compiled, "_openvino", lambda: None)
    ours, reference = (
        mmunkad.OpenSetDetector(trained("unkad_plus"), precision="fp32", device="cpu", engine=engine)
        for engine in (None, "torch")
    )
    assert agreement(ours, reference, sorted((data / "test").glob("*.jpg"))) >= 0.98
    assert "Compiling" in caplog.text and "warning" not in caplog.text


def test_without_the_onnx_packages_pytorch_detects_and_export_says_what_to_install(trained, data, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    detector = mmunkad.OpenSetDetector(trained("unkad_plus"), device="cpu")
    assert len(detector(data / "test/test_001.jpg", keep_all=True)[0].pred_instances) and "Compiling" not in caplog.text
    with pytest.raises(UserError, match=r"pip install .*onnx"):
        detector.export("model.onnx")


def test_no_key_goes_stale(trained, tmp_path):
    run = shutil.copytree(trained("unkad_plus"), tmp_path / "run")

    def key(**options):
        return engines.engine_key(engines.stored_weights(run), options)

    keys = [key(), key(conf=0.5)]
    assert key() == keys[0]
    with (run / "stage2/final.pth").open("ab") as file:
        file.write(b"x")
    assert key() not in keys
    (run / "stage1.partial").mkdir()
    assert engines.stored_weights(run) is None


def test_neither_a_failed_compile_nor_a_damaged_cache_costs_a_result(trained, data, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MMUNKAD_CACHE", str(tmp_path / "cache"))

    def labels(out):
        options = ["--model", str(trained("unkad_plus")), "--fp32", "--device", "cpu", "--out", str(tmp_path / out)]
        main(["detect", str(data / "test/test_001.jpg"), *options])
        return [entry["category_name"] for entry in json.loads((tmp_path / out / "detections.json").read_text())]

    with monkeypatch.context() as patch:
        patch.setattr(graph, "trace_look", None)
        expected = labels("failed")
    assert expected and "could not be compiled" in caplog.text
    with monkeypatch.context() as patch:
        call = compiled.CompiledModel.__call__
        patch.setattr(compiled.CompiledModel, "__call__", lambda self, image: call(self, image[::-1].copy()))
        assert labels("wrong") == expected and "gives other detections" in caplog.text
    assert labels("compiled") == expected
    with monkeypatch.context() as patch:
        patch.setattr(compiled.CompiledModel, "_look", None)
        assert labels("crashed") == expected and "failed on an image" in caplog.text
    with max((tmp_path / "cache/engines").glob("*.bin"), key=lambda path: path.stat().st_size).open("r+b") as file:
        file.seek(1_000_000)
        file.write(bytes(20_000_000))
    assert labels("damaged") == expected and caplog.text.count("Compiling") == 4
