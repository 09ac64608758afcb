import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO
from support import runner

from mmunkad.cli.main import main
from mmunkad.evaluation import grouping
from mmunkad.models.detector import OpenSetFasterRCNN

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("recipes", [("standard_dinov2", "unkad_dinov2"), ("standard", "unkad")])
def test_compare_gives_the_nine_rows_agrees_with_testing_and_resumes(recipes, trained, data, tmp_path, monkeypatch):
    command = ["compare", *(str(trained(recipe)) for recipe in recipes), "--out", str(tmp_path)]
    main(command)
    tables = json.loads((tmp_path / "tables.json").read_text())["tables"]
    rows = {(row["run"], row["rule"]): row for row in tables["table1"]["rows"]}
    assert {(recipe, rule) for recipe in recipes for rule in ("none", "msp", "energy", "odin")} < set(rows)
    assert len(tables["table2"]["rows"]) == 3 and len(tables["table3"]["rows"]) == 2
    tested = runner(
        f"stage4_{recipes[1]}", tmp_path / "test", data, str(trained(recipes[1]) / "stage4/final.pth")
    ).test()
    for key in ("mAP", "U_F1"):
        assert rows[recipes[1], "direct"][key]["value"] == pytest.approx(tested[f"open_set/test/{key}"], abs=0.01)

    next((tmp_path / "outputs").glob("*/outputs/*.pth")).unlink()
    calls, network = [], OpenSetFasterRCNN.roi_outputs
    monkeypatch.setattr(OpenSetFasterRCNN, "roi_outputs", lambda *args: calls.append(1) or network(*args))
    main(command)
    assert len(calls) == 9 and json.loads((tmp_path / "tables.json").read_text())["tables"] == tables


def test_compare_warns_only_of_a_model_with_other_training_data(trained, data, tmp_path, capsys):
    command = ["compare", str(trained("unkad_plus")), str(trained("unkad_dinov2")), "--out", str(tmp_path / "out")]
    main(command)
    assert "warning" not in capsys.readouterr().out
    other = shutil.copytree(data, tmp_path / "shapes")
    coco = json.loads((other / "train.json").read_text())
    (other / "train.json").write_text(json.dumps(coco | {"annotations": coco["annotations"][::2]}))
    main([*command, "--data", str(other)])
    assert capsys.readouterr().out.count("was not trained on this data") == 2


def test_a_users_own_rule(trained, data, tmp_path):
    """The example in docs/method.md."""
    from mmdet.registry import MODELS

    from mmunkad.models.rules import ThresholdRule

    @MODELS.register_module()
    class MaxLogitRule(ThresholdRule):
        def confidence(self, rois):
            return rois.logits[:, : rois.num_known].amax(1).sigmoid()

    run = shutil.copytree(trained("unkad_dinov2"), tmp_path / "run")
    own = {"model.roi_head.rules.max_logit.type": "MaxLogitRule", "model.test_cfg.rcnn.rule": "max_logit"}
    runner("stage4_unkad_dinov2", run, data, **own).train()
    assert runner("stage4_unkad_dinov2", run, data, **own).test()["open_set/test/FP_u"] > 0


def test_groups_by_hand(monkeypatch):
    monkeypatch.setattr(grouping, "CLUSTERED", 7)
    looks = np.eye(4)[[0, 1, 0, 1, 0, 1, 2, 1, 3]]  # the last two only join groups that are there
    assert grouping.group_by_look(looks).tolist() == [1, 0, 1, 0, 1, 0, -1, 0, -1]
    assert grouping.group_by_look(looks[:0]).tolist() == []
    assert grouping.nearest_class(np.eye(4)[[1, 2]], {5: np.eye(4)[[1] * 4], 6: np.eye(4)[[2]]}).tolist() == [5, -1]


def test_discover_adds_to_a_copy_and_keeps_text_as_text(data, tmp_path):
    folder, name = shutil.copytree(data, tmp_path / "shapes"), '<b>мяч "球"</b>'
    coco = json.loads((folder / "train.json").read_text())
    coco["categories"][0]["name"] = name
    removed = [box for box in coco["annotations"] if box["category_id"] == 1][::2]
    coco["annotations"] = [box for box in coco["annotations"] if box not in removed]
    (folder / "train.json").write_text(json.dumps(coco))
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    main(["discover", str(folder / "train.json"), "--false-alarms", "2", "--out", str(tmp_path / "out")])
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before

    found = COCO(tmp_path / "out/discovered.json")
    proposed = [box for box in found.anns.values() if box.get("proposed")]
    assert len(found.anns) - len(proposed) == len(coco["annotations"])
    missed = {box["image_id"] for box in proposed if found.cats[box["category_id"]]["name"] == name}
    assert len(missed & {box["image_id"] for box in removed}) >= len(removed) / 3
    assert any(found.cats[box["category_id"]]["name"].startswith("unknown") for box in proposed)
    page = (tmp_path / "out/gallery.html").read_text("utf-8")
    assert "&lt;b&gt;мяч" in page and "<b>" not in page
    with pytest.raises(SystemExit, match="outside"):
        main(["discover", str(folder), "--out", str(folder / "out")])
