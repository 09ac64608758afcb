"""Teaching whole models, through the command and through Python."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from support import runner, same
from torchvision.ops import box_iou

import mmunkad
from mmunkad.cli.main import main
from mmunkad.datasets.task import load_task
from mmunkad.errors import UserError
from mmunkad.runtime.manifest import sha256
from mmunkad.structures.voc_classes import VOC_CLASSES
from mmunkad.teaching import tuning

pytestmark = pytest.mark.integration


def examples(data, folder, boxes=6, split="train", **names):
    """An export with a few `boxes` of each class in `names`, under its new name. All other objects have no box."""
    coco = json.loads((data / f"{split}.json").read_text())
    ids = {category["id"]: names[category["name"]] for category in coco["categories"] if category["name"] in names}
    drawn = [box for key in ids for box in [own for own in coco["annotations"] if own["category_id"] == key][:boxes]]
    images = [image for image in coco["images"] if image["id"] in {box["image_id"] for box in drawn}]
    folder.mkdir(parents=True)
    for image in images:
        image["file_name"] = Path(shutil.copy(next(data.rglob(Path(image["file_name"]).name)), folder)).name
    categories = [{"id": key, "name": name} for key, name in ids.items()]
    (folder / "boxes.json").write_text(json.dumps({"images": images, "annotations": drawn, "categories": categories}))
    return folder


def shares(detector, data):
    """Gives the share of the test images' objects of one class on which a kept box has a certain name."""
    images, names, said = load_task(path=data).tests["test"], (*detector.known, "unknown"), {}
    for record, sample in zip(images.images, detector([record.path for record in images.images]), strict=True):
        found = sample.pred_instances.cpu()
        for label, row in zip(record.labels, box_iou(torch.tensor(record.boxes), found.bboxes), strict=True):
            said.setdefault(images.classes[label], []).append({names[own] for own in found.labels[row > 0.5]})
    return lambda kind, name: sum(name in own for own in said[kind]) / len(said[kind])


@pytest.fixture(scope="module")
def zoo():
    return mmunkad.OpenSetDetector()


@pytest.fixture(scope="module")
def with_ball(zoo, data, tmp_path_factory):
    return zoo.teach(examples(data, tmp_path_factory.mktemp("ball") / "examples", ball="ball"))


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_STEPS", 12)


def test_a_taught_class_is_named_and_other_unknown_objects_stay_unknown(zoo, with_ball, data):
    assert (zoo.known, with_ball.known) == (VOC_CLASSES, (*VOC_CLASSES, "ball"))
    before, after = shares(zoo, data), shares(with_ball, data)
    assert before("ball", "unknown") > 0.5 and after("ball", "unknown") == 0 and after("ball", "ball") > 0.85
    assert after("crate", "ball") == after("tent", "ball") == 0
    assert after("tent", "unknown") >= 0.8 * before("tent", "unknown") > 0
    ((name, is_new, boxes, _, ap50),) = with_ball.lesson.classes
    assert (name, is_new, boxes) == ("ball", True, 6) and ap50 > 50


def test_old_classes_keep_their_detections(zoo, with_ball, sample):
    photos = sorted((sample / "VOCdevkit/VOC2007/JPEGImages").iterdir())[:4]
    before = zoo(photos)
    assert sum(int((own.pred_instances.labels < 20).sum()) for own in before) >= 4
    for old, new in zip(before, with_ball(photos), strict=True):
        old, new = (own.pred_instances[own.pred_instances.labels < 20] for own in (old, new))
        assert torch.equal(old.labels, new.labels) and torch.equal(old.bboxes, new.bboxes)
        torch.testing.assert_close(old.scores, new.scores, atol=0.02, rtol=0)


def test_a_saved_model_is_taught_again_and_forgets_nothing(with_ball, data, tmp_path, capsys):
    with_ball.save(first := tmp_path / "first")
    photo, digest = data / "test/test_001.jpg", sha256(first / "final.pth")
    saved, own = (each(photo, keep_all=True)[0].pred_instances for each in (mmunkad.OpenSetDetector(first), with_ball))
    assert same(saved.bboxes, own.bboxes) and same(saved.scores, own.scores)

    name, second = '<b>ящик</b> "1"', tmp_path / "second"
    command = ["teach", "--model", str(first), "--data", str(examples(data, tmp_path / "crates", 4, crate=name))]
    main([*command, "--out", str(second)])
    assert f"{name} needs more examples" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="never changed"):
        main([*command, "--out", str(first)])
    assert sha256(first / "final.pth") == digest
    after = shares(mmunkad.OpenSetDetector(second), data)
    assert after("ball", "ball") > 0.85 and after("crate", name) > 0.85
    assert after("ball", name) == after("crate", "ball") == 0


def test_boxes_of_an_old_class_improve_it(zoo, data, tmp_path):
    taught = zoo.teach(examples(data, tmp_path / "examples", tent="boat"))
    before, after = shares(zoo, data), shares(taught, data)
    assert taught.known == zoo.known and not taught.lesson.classes[0].is_new
    assert before("tent", "boat") < 0.2 and after("tent", "boat") > 0.8 and after("tent", "unknown") == 0


def test_every_command_takes_a_taught_model(trained, data, tmp_path, quick):
    run, out = trained("unkad_plus"), tmp_path / "taught"
    other = load_task(path=data).tests["test"]
    kind = other.classes[max(label for image in other.images for label in image.labels)]
    teach = ["teach", "--model", str(run), "--data", str(examples(data, tmp_path / "new", 1, "test", **{kind: kind}))]
    for place, problem in ((run, "is a run directory"), (run / "stage2", "holds a trained model")):
        with pytest.raises(SystemExit, match=problem):
            main([*teach, "--out", str(place)])
    main([*teach, "--out", str(out)])
    digest = sha256(out / "final.pth")
    main([*teach, "--out", str(out)])
    assert sha256(out / "final.pth") == digest

    main(["evaluate", "--model", str(out), "--json", str(tmp_path / "scores.json")])
    assert f"AP/{kind}" in json.loads((tmp_path / "scores.json").read_text())
    main(["detect", str(other.images[1].path), "--model", str(out), "--all", "--out", str(tmp_path / "detected")])
    found = json.loads((tmp_path / "detected/detections.json").read_text())
    assert {box["category_id"] for box in found if box["unknown"]} == {5}
    main(["discover", str(data / "test.json"), "--model", str(out), "--out", str(tmp_path / "found")])
    stock = init_detector(mmunkad.config_path(out), mmunkad.checkpoint_path(out), device="cpu")
    assert len(inference_detector(stock, str(other.images[1].path)).pred_instances) == len(found)
    without_tests = shutil.copytree(data, tmp_path / "known only", ignore=shutil.ignore_patterns("test*"))
    started = runner("stage1_unkad_plus", tmp_path / "run", without_tests, warm_start=out, **{"stage.max_iters": 0})
    assert same(started.train().rpn_head.rpn_cls.weight, stock.rpn_head.rpn_cls.weight)


def test_a_model_of_format_1_is_taught_and_other_recipes_are_refused(data, tmp_path, quick):
    with tarfile.open(Path(__file__).parents[1] / "data/format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder, old = examples(data, tmp_path / "examples", ball="orb"), mmunkad.OpenSetDetector(tmp_path / "finished")
    old.teach(folder).save(tmp_path / "taught")
    taught = mmunkad.OpenSetDetector(tmp_path / "taught")
    assert taught.known == (*old.known, "orb")
    assert len(old.known) in taught(next(folder.glob("*.jpg")), keep_all=True)[0].pred_instances.labels
    with pytest.raises(UserError, match=r"the recipe unkad_dinov2 cannot be taught[^\n]*$"):
        mmunkad.OpenSetDetector("unkad_dinov2").teach(folder)


@pytest.mark.parametrize(
    ("names", "problem"),
    [
        ({"ball": "Potted Plant"}, 'differs from the class "pottedplant" only in case or spacing'),
        ({"ball": "orb", "crate": "Orb"}, "only in case or spacing"),
        ({"ball": "Unknown"}, "name those boxes"),
    ],
)
def test_names_that_are_refused(zoo, data, tmp_path, names, problem):
    with pytest.raises(UserError, match=problem):
        zoo.teach(examples(data, tmp_path / "examples", **names))
