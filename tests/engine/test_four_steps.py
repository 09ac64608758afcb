import json
import math
import shutil

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from support import runner, same, weights
from torchvision.ops import box_iou

from mmunkad.checkpoints.model_file import load_model
from mmunkad.datasets.task import load_task
from mmunkad.engine.hooks.calibration import correct_rois
from mmunkad.errors import UserError
from mmunkad.evaluation.truth import Truth

pytestmark = pytest.mark.integration
TRUNK = {"backbone", "neck"}


def changed_parts(before, after):
    learnt = (key for key in after if not any(part in key for part in ("tau_obj", ".rules.", ".memory.")))
    return {key.split(".")[0] for key in learnt if not same(before[key], after[key])}


def modified(run):
    return [(run / f"stage{stage}/final.pth").stat().st_mtime_ns for stage in (1, 2, 3, 4)]


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained("unkad_dinov2"), tmp_path / "moved")


@pytest.mark.parametrize(("recipe", "trunk"), [("unkad", TRUNK), ("unkad_dinov2", set()), ("unkad_plus", set())])
def test_each_step_changes_only_what_it_trains(trained, recipe, trunk):
    one, two, three, four = (weights(trained(recipe), stage) for stage in (1, 2, 3, 4))
    assert changed_parts(one, two) == {"roi_head"} | trunk
    assert changed_parts(two, three) == {"rpn_head"}
    assert changed_parts(three, four) == {"roi_head"}
    taus = [float(stage["rpn_head.tau_obj"]) for stage in (one, two, three, four)]
    assert taus[0] == taus[1] != taus[2] == taus[3]


def test_stored_tau_and_pseudo_labels_follow_from_the_stored_proposals(trained, data):
    folder = trained("unkad_dinov2") / "stage1"
    images, proposals = load_task(path=data).train.images, torch.tensor(np.load(folder / "proposals.npy"))
    logits = []
    for record, rows in zip(images, proposals, strict=True):
        rows = rows[~rows[:, 4].isnan()]
        overlaps = box_iou(torch.tensor(record.boxes), rows[:, :4])
        chosen = {int(row.argmax()) for row in overlaps} | set((overlaps > 0.7).nonzero()[:, 1].tolist())
        logits += [float(rows[index, 4]) for index in chosen]
    tau = float(weights(folder.parent, 1)["rpn_head.tau_obj"])
    assert tau == pytest.approx(np.mean(logits) + np.std(logits), abs=1e-5)
    coco, by_name = COCO(folder / "pseudo_labels.json"), {record.name: record for record in images}
    assert coco.anns
    for label in coco.anns.values():
        x, y, width, height = label["bbox"]
        annotated = torch.tensor(by_name[coco.imgs[label["image_id"]]["file_name"]].boxes)
        assert (box_iou(torch.tensor([[x, y, x + width, y + height]]), annotated) <= 0.301).all()
        assert label["score"] >= torch.tensor(tau).sigmoid()


def test_the_baseline_has_no_pseudo_labels_and_no_unknown_logit(trained):
    run = trained("standard_dinov2")
    assert json.loads((run / "stage3/pseudo_labels.json").read_text())["annotations"] == []
    assert len(weights(run, 4)["roi_head.bbox_head.fc_cls.bias"]) == 3 + 1


def test_finding_no_pseudo_label_is_said_loudly(run, data, capsys):
    runner("stage1_unkad_dinov2", run, data, **{"stage.labelling.deviations": 1000}).train()
    assert "NO PSEUDO-LABELS" in capsys.readouterr().out
    runner("stage2_unkad_dinov2", run, data, **{"stage.labelling.deviations": 1000}).train()  # one line for all stages


@pytest.mark.parametrize("rule", ["none", "direct", "energy"])
def test_any_rule_is_chosen_at_test_time(run, data, rule):
    figures = runner("stage4_unkad_dinov2", run, data, **{"model.test_cfg.rcnn.rule": rule}).test()
    assert figures["open_set/test/unknown_objects"] > 0
    assert (figures["open_set/test/TP_o"] + figures["open_set/test/FP_u"] > 0) == (rule != "none")
    assert json.loads((run / "metrics.json").read_text())["rule"] == rule
    assert len(list((run / "test_pictures").glob("*.jpg"))) == 9


@pytest.mark.parametrize("name", ["msp", "odin"])
def test_a_calibrated_rule_keeps_its_share_of_correct_detections_and_rejects_the_rest(run, data, name):
    stage = runner("stage4_unkad_dinov2", run, data, **{f"model.roi_head.rules.{name}.keep": 0.6})
    model, images = stage.train(), stage.stage.task.calibration
    rule, cfg, rejected = model.roi_head.rule(name), model.roi_head.test_cfg, []
    with torch.no_grad():
        for index, batch in stage.loader.batches(stage.loader.dataset(images, as_pixels=rule.perturbs_image), ""):
            (rois,) = model.roi_outputs(batch, rule)
            found, correct = rule(rois, cfg), correct_rois(rois, images, images.images[index], cfg)
            rejected += [roi not in found.roi[found.labels < 3] for roi in correct]
    assert len(rejected) >= 5 and sum(rejected) == len(rejected) - math.ceil(0.6 * len(rejected))


def test_two_odin_rules_each_use_their_own_perturbation(run, data):
    rules = "model.roi_head.rules"
    second = {f"{rules}.strong.type": "ODINRule", f"{rules}.strong.epsilon": 0.1}
    before = weights(run, 4)["roi_head.rules.odin.calibrated"]
    both = runner("stage4_unkad_dinov2", run, data, **second).train().roi_head.rules
    alone = runner("stage4_unkad_dinov2", run, data, **{f"{rules}.odin.epsilon": 0.1}).train().roi_head.rules
    assert before == both["odin"].calibrated != both["strong"].calibrated == alone["odin"].calibrated


def test_the_class_memory_holds_each_training_box_under_its_class(trained, data):
    stage = runner("stage4_unkad_plus", trained("unkad_plus"), data)
    model, images = stage.train(), stage.stage.task.train
    examples, counts = model.roi_head.memory.examples.float(), np.bincount(Truth.of(images).labels)
    assert (examples.norm(dim=2) > 0.5).sum(1).tolist() == counts.tolist()
    (index, batch), *_ = stage.loader.batches(stage.loader.dataset(images), "", [3])
    record = images.images[index]
    boxes = torch.tensor(record.boxes / 2)[None]  # from 224 pixels to 112
    embeddings = model.roi_head.bbox_roi_extractor.embeddings(model.extract_feat(batch.inputs), boxes)[0]
    assert len(record.labels) and all(
        (examples[n] @ e).max() > 0.995 for n, e in zip(record.labels, embeddings, strict=True)
    )


def test_the_stale_rpn_of_step_2_is_not_tested(trained, data):
    with pytest.raises(UserError, match="moves the trunk under a frozen RPN"):
        runner("stage2_unkad", trained("unkad"), data).test()


def test_finished_stages_are_skipped_even_after_moving_run_and_data(run, data, tmp_path):
    before, moved_data = modified(run), shutil.copytree(data, tmp_path / "shapes")
    for stage in (1, 2, 3, 4):
        runner(f"stage{stage}_unkad_dinov2", run, moved_data).train()
    assert modified(run) == before


def test_new_settings_train_again_keep_the_old_model_and_stop_later_stages(run, data):
    old = weights(run, 2)
    runner("stage2_unkad_dinov2", run, data, **{"optim_wrapper.optimizer.lr": 1e-4}).train()
    assert changed_parts(old, weights(run, 2)) == {"roi_head"}
    assert not changed_parts(old, load_model(next((run / "replaced").glob("stage2-*/final.pth")))[0])
    with pytest.raises(UserError, match=r"(?s)does not follow from.*stage3_unkad_dinov2"):
        runner("stage4_unkad_dinov2", run, data).train()


def test_a_new_rule_setting_only_calibrates_again(run, data):
    old = weights(run, 4)
    runner("stage4_unkad_dinov2", run, data, **{"model.roi_head.rules.energy.temperature": 5.0}).train()
    new, key = weights(run, 4), "roi_head.rules.energy.calibrated"
    assert not changed_parts(old, new) and new[key] > old[key]


def test_a_missing_input_names_the_command(tmp_path, data):
    with pytest.raises(
        UserError, match=r"(?s)stage1/final.pth is missing.*mim train mmunkad stage1_unkad.py --work-dir"
    ):
        runner("stage2_unkad", tmp_path, data).train()


@pytest.mark.parametrize(
    ("config", "overrides", "problem"),
    [
        ("stage2_standard_dinov2", {}, "the recipe unkad_dinov2"),
        ("stage2_unkad_dinov2", {"model.backbone.layers": [8, 11]}, "another trunk"),
        ("stage2_unkad_dinov2", {"model.rpn_head.feat_channels": 8}, "another model"),
        ("stage2_unkad_dinov2", {"data.seed": 1}, "other training data"),
    ],
)
def test_a_foreign_input_is_refused(run, data, config, overrides, problem):
    before = modified(run)
    with pytest.raises(UserError, match=f"(?s){problem}.*mim train mmunkad stage1_"):
        runner(config, run, data, **overrides).train()
    assert modified(run) == before


def test_another_class_list_is_refused(run, data, monkeypatch):
    monkeypatch.setattr("support.KNOWN", "ball,crate")
    with pytest.raises(UserError, match="another class list"):
        runner("stage2_unkad_dinov2", run, data).train()
    with pytest.raises(UserError, match="knows ball, crate, tent"):
        runner("stage4_unkad_dinov2", run, data).test()


def test_hiding_a_class_gives_the_model_that_deleting_it_gives(data, tmp_path, monkeypatch):
    monkeypatch.setattr("support.KNOWN", "ball,crate")
    edited = shutil.copytree(data, tmp_path / "shapes")
    for path in edited.rglob("*.json"):
        coco = json.loads(path.read_text())
        coco["categories"] = coco["categories"][:2]
        coco["annotations"] = [box for box in coco["annotations"] if box["category_id"] <= 2]
        path.write_text(json.dumps(coco))
    for name, source in (("hidden", data), ("deleted", edited)):
        for stage in (1, 2, 3, 4):
            runner(f"stage{stage}_unkad_plus", tmp_path / name, source, **{"stage.max_iters": 5}).train()
    hidden, deleted = weights(tmp_path / "hidden", 4), weights(tmp_path / "deleted", 4)
    assert all(same(hidden[key], deleted[key]) for key in hidden)
