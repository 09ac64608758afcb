import json

import pytest
from support import small

import mmunkad
from mmunkad.cli.main import main

pytestmark = pytest.mark.integration


@pytest.fixture
def evaluated(tmp_path):
    def run(*options):
        main(["evaluate", *map(str, options), "--json", str(tmp_path / "result.json")])
        return json.loads((tmp_path / "result.json").read_text())

    return run


def test_a_model_scores_as_at_the_end_of_its_training_and_never_on_training_images(data, tmp_path, evaluated, capsys):
    settings = small("plus") | {"stage.max_iters": 30}
    run = mmunkad.train(data / "train.json", tmp_path / "run", hide="tent", cfg_options=settings)
    assert "AP50-95" in capsys.readouterr().out and (tmp_path / "run/report.html").is_file()
    assert run.detector().known == ("ball", "crate") and run.metrics["unknown_objects"] > 0
    for options in ([], ["--data", data / "train.json"]):
        result = evaluated("--model", run.work_dir, *options)
        for name in ("images", "mAP", "U_AP", "AP50", "AP50_95"):
            assert result[name] == pytest.approx(run.metrics[name], abs=0.01)
    assert evaluated("--model", run.work_dir, "--split", "all")["images"] == 39


def test_the_zoo_on_data_with_other_classes(sample, evaluated):
    result = evaluated("--model", "unkad_plus", "--data", sample / "coco")
    benchmark = evaluated("--model", "unkad_plus", "--voc-coco", sample, "--set", "coco")
    assert all(result[name] == benchmark[name] > 0 for name in ("mAP", "U_AP", "AP50", "unknown_objects"))


@pytest.mark.parametrize("model", ["unkad_plus", "unkad_dinov2"])
def test_conf_decides_which_known_detections_are_kept(sample, model):
    photo = sample / "VOCdevkit/VOC2007/JPEGImages/000004.jpg"
    low, high = (mmunkad.OpenSetDetector(model, conf=conf)(photo)[0].pred_instances for conf in (0.02, 0.6))
    low, high = (found.scores[found.labels < 20] for found in (low, high))
    assert 0.02 <= low.min() < 0.3 and high.tolist() == low[low >= 0.6].tolist() != []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "unkad_plus", "--first-id", "0"], "--first-id has no effect with --model"),
        (["--detections", "a.json", "--conf", "0"], "--conf has no effect with --detections"),
        (["--model", "unkad_plus", "--hide", "cat"], "leave out --known and --hide"),
        (["--model", "unkad_plus", "--conf", "30"], "from 0 to 1"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(SystemExit, match=message):
        main(["evaluate", *options])
