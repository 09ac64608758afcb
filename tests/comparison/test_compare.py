import json
import shutil

import pytest
from support import runner

from mmunkad.cli.main import main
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
