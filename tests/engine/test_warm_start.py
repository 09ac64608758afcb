import json
import shutil

import pytest
from safetensors.torch import load_file
from support import KNOWN, runner, same, small, weights

import mmunkad
from mmunkad.checkpoints.zoo import find_model
from mmunkad.engine.weights import load_starting_weights
from mmunkad.errors import UserError

pytestmark = pytest.mark.integration
RPN, FC, CLASSES = "rpn_head.rpn_reg.weight", "roi_head.bbox_head.fc_reg.weight", "roi_head.bbox_head.fc_cls.weight"


def first_weights(work_dir, data, stage=1, **settings):
    built = runner(f"stage{stage}_unkad_plus", work_dir, data, **settings)
    load_starting_weights(built.stage, built.detector)
    return built.detector.state_dict()


@pytest.fixture
def with_dogs(data, tmp_path):
    """The usual data, where the hidden classes have names that the zoo's model knows."""
    folder = shutil.copytree(data, tmp_path / "dogs")
    for path in folder.rglob("*.json"):
        coco = json.loads(path.read_text())
        for category in coco["categories"][3:4]:
            category["name"] = "Dining Table"
        path.write_text(json.dumps(coco))
    return folder


def test_both_heads_start_from_the_zoo_unless_told_not_to(trained, data, tmp_path):
    zoo = load_file(find_model("unkad_plus"))
    assert same(first_weights(tmp_path, data)[RPN], zoo[RPN])
    assert same(first_weights(trained("unkad_plus"), data, stage=2)[FC], zoo[FC])
    assert not same(first_weights(tmp_path, data, warm_start="none")[RPN], zoo[RPN])


def test_a_start_that_knows_a_hidden_class_is_passed_over_or_refused(with_dogs, tmp_path, capsys):
    assert not same(first_weights(tmp_path, with_dogs)[RPN], load_file(find_model("unkad_plus"))[RPN])
    assert "No warm start" in capsys.readouterr().out
    with pytest.raises(UserError, match="trained on Dining Table"):
        first_weights(tmp_path, with_dogs, warm_start="unkad_plus")


def test_what_a_start_itself_started_from_counts_too(trained, with_dogs, tmp_path):
    with pytest.raises(UserError, match="trained on Dining Table"):
        first_weights(tmp_path, with_dogs, warm_start=trained("unkad_plus"))


def test_class_rows_come_along_only_for_the_same_classes(trained, data, tmp_path, monkeypatch):
    start, theirs = trained("unkad_plus"), weights(trained("unkad_plus"), 4)
    ours = first_weights(tmp_path, data, warm_start=start)
    assert same(ours[CLASSES], theirs[CLASSES]) and not ours["roi_head.memory.examples"].any()
    monkeypatch.setattr("support.KNOWN", "tent,crate,ball")
    ours = first_weights(tmp_path, data, warm_start=start)
    assert same(ours[FC], theirs[FC]) and not same(ours[CLASSES], theirs[CLASSES])


def test_a_start_with_another_trunk_or_in_the_run_directory_is_refused(trained, data, tmp_path):
    options = dict(known=KNOWN, cfg_options=small("plus"))
    with pytest.raises(UserError, match="another trunk"):
        mmunkad.train(data, tmp_path, start_from=trained("unkad"), **options)
    run = shutil.copytree(trained("unkad_plus"), tmp_path / "run")
    with pytest.raises(UserError, match="another --work-dir"):
        mmunkad.train(data, run, start_from=run, **options)
