"""`mmunkad.train`, and recipes of the user's own."""

import json
import shutil

import pytest
from exports import labels, put
from support import KNOWN, small, weights

import mmunkad
from mmunkad.cli.main import main
from mmunkad.datasets.task import load_image_set
from mmunkad.errors import UserError

pytestmark = pytest.mark.integration
QUICK = small("plus") | {"stage.max_iters": 2}


def test_a_fresh_model_is_accurate(tmp_path):
    """The default recipe on the built-in set, at half its size and on a shorter schedule."""
    settings = {"model.backbone.size": 224, "stage.max_iters": 250, "augmented.count": 80}
    run = mmunkad.train(work_dir=tmp_path, cfg_options=settings)
    assert run.metrics["mAP"] > 90 and run.metrics["U_AP"] > 50
    assert run.detector(false_alarms=1).known == ("ball", "crate", "tent")


def test_a_mistake_raises_and_does_not_exit(tmp_path):
    for options, message in (
        (dict(data=tmp_path / "none"), "no such file"),
        (dict(recipe="unkad_pls"), "did you mean"),
    ):
        with pytest.raises(UserError, match=message):
            mmunkad.train(work_dir=tmp_path, **options)


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_training_twice_inside_the_data_reads_only_the_data_and_keeps_the_users_files(kind, data, tmp_path, capsys):
    folder = tmp_path / "set"
    shutil.copytree(data / "train", folder / "images")
    if kind == "coco":
        shutil.copy(data / "train.json", folder / "boxes.json")
    else:
        images = load_image_set([data / "train.json"], None).images
        scale = (100 / 224, 50 / 224) * 2
        boxes = {i.path.stem: [("ball", *box * scale) for box in i.boxes] for i in images}
        labels(folder / "labels", boxes, ["ball"])
        put(folder / "classes.txt", "ball")
    mine = [
        put(folder / name, "mine") for name in ("metrics.json", "test_pictures/notes.md", "logs/stage1_unkad_plus.py")
    ]

    def contents():
        capsys.readouterr()
        main(["check", str(folder)])
        return capsys.readouterr().out.splitlines()[:3]

    before = contents()
    first = mmunkad.train(folder, folder, cfg_options=QUICK)
    assert contents() == before
    assert mmunkad.train(folder, folder, cfg_options=QUICK).metrics == first.metrics
    assert capsys.readouterr().out.count("is already finished") == 4
    assert [path.read_text() for path in (folder / "metrics.old-1.json", *mine[1:])] == ["mine"] * 3


def write_stage(folder, number, base, text=""):
    put(folder / f"stage{number}_mine.py", f'_base_ = __import__("mmunkad").config_path("{base}")\n{text}')


def test_a_recipe_of_two_stages_needs_only_configs(data, tmp_path):
    write_stage(tmp_path / "recipe", 1, "stage1_unkad_plus")
    write_stage(tmp_path / "recipe", 2, "stage2_unkad_plus")
    options = dict(recipe=tmp_path / "recipe", known=KNOWN, cfg_options=QUICK)
    with pytest.raises(UserError, match=r"needs stage\.final=True"):
        mmunkad.train(data, tmp_path / "run", **options)
    closing = 'stage = dict(closing_hooks=[dict(type="CalibrationHook")], final=True)'
    write_stage(tmp_path / "recipe", 2, "stage2_unkad_plus", closing)
    run = mmunkad.train(data, tmp_path / "run", **options)
    assert run.metrics["images"] == 9 and run.detector().loaded.path == tmp_path / "run/stage2/final.pth"


def test_a_fifth_stage_needs_only_a_config(trained, data, tmp_path):
    for number in (1, 2, 3, 4):
        write_stage(tmp_path / "recipe", number, f"stage{number}_unkad_plus")
    write_stage(tmp_path / "recipe", 5, "stage4_unkad_plus", "stage = dict(number=5, starts_from=4)")
    work_dir = shutil.copytree(trained("unkad_plus"), tmp_path / "run")
    settings = QUICK | {"stage.max_iters": 30}
    run = mmunkad.train(data, work_dir, recipe=tmp_path / "recipe", known=KNOWN, cfg_options=settings)
    record, (four, five) = run.detector().loaded.record, (weights(work_dir, stage) for stage in (4, 5))
    assert (record.stage, record.parent_stage) == (5, 4) and not (work_dir / "replaced").exists()
    assert json.loads((work_dir / "metrics.json").read_text())["model_key"] == record.key
    changed = {key.split(".")[0] for key in four if not four[key].equal(five[key])}
    assert changed == {"roi_head"}
