"""`--budget`, with the machine's speed given."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import KNOWN, runner

import mmunkad
from mmunkad.apis.budget import fit_sizes
from mmunkad.checkpoints.model_file import read_record
from mmunkad.engine.timing import seconds_a_step
from mmunkad.errors import UserError


def test_sizes_by_hand():
    assert fit_sizes(affordable=3000, tiles=2, images=500, train_images=400) == (2, 1000)
    assert fit_sizes(affordable=800, tiles=2, images=500, train_images=400) == (1.5, 33)


@given(st.floats(200, 1e5), st.floats(0, 1e4))
def test_more_time_never_gives_a_smaller_input_and_is_not_overspent(affordable, more):
    tiles, count = fit_sizes(affordable, 3, 500, 400)
    assert tiles * (500 + count) <= affordable and fit_sizes(affordable + more, 3, 500, 400)[0] >= tiles


@pytest.mark.integration
def test_the_stages_share_the_time_and_a_second_run_keeps_the_plan(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("mmunkad.apis.budget.LEAST_STEPS", 1)
    monkeypatch.setattr("mmunkad.apis.budget.seconds_an_image", lambda _: (300, 0))
    monkeypatch.setattr("mmunkad.apis.budget.seconds_a_step", lambda _: 3000)
    options = dict(known=KNOWN, budget=600, cfg_options={"model.backbone.size": 112, "sizing.most_tiles": 1})
    first = mmunkad.train(data, tmp_path, **options)
    plan = json.loads((tmp_path / "budget.json").read_text())
    assert plan["settings"]["augmented.count"] == 66 - 48  # 55% of the time at 300 s an image, less the data's own
    # 32,100 s are left for steps, and the stages' usual lengths are 800, 2 x 700, 400 and 2 x 1,600.
    assert [stage["steps"] for stage in plan["stages"]] == [1, 3, 1, 11]
    monkeypatch.setattr("mmunkad.apis.budget.seconds_a_step", lambda _: 1)
    capsys.readouterr()
    assert mmunkad.train(data, tmp_path, **options).metrics == first.metrics
    assert capsys.readouterr().out.count("is already finished") == 4


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (dict(budget=0), "above 0"),
        (dict(budget=float("nan")), "above 0"),
        (dict(budget=0.01), r"too short.*give at least \d"),
        (dict(budget=5, cfg_options={"stage.max_iters": 5}), "--budget chooses stage.max_iters"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(options, problem, data, tmp_path):
    with pytest.raises(UserError, match=problem):
        mmunkad.train(data, tmp_path, **options)


@pytest.mark.integration
def test_a_stage_is_timed_by_its_twin_or_else_by_a_trial(trained, data):
    run = trained("unkad_plus")
    facts = read_record(run / "stage2/final.pth").facts
    assert seconds_a_step(runner("stage4_unkad_plus", run, data)) == facts["seconds_training"] / facts["steps"]
    tried = runner("stage2_unkad_plus", run, data)
    assert seconds_a_step(tried) > 0 and tried.detector.roi_head.refiner.classify.weight.grad.any()
