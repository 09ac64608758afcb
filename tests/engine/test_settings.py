"""Every setting takes effect, or is refused."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from support import KNOWN, runner, same, small, weights

import mmunkad
from mmunkad.apis.stages import RunOptions, build_runner, load_config
from mmunkad.datasets.task import load_task
from mmunkad.engine.configure import checked, configure
from mmunkad.errors import UserError
from mmunkad.recipes import shipped_configs

pytestmark = pytest.mark.integration
STAGE = "stage4_unkad_plus"
LEARNT = "roi_head.bbox_head.fc_cls.weight"


@pytest.mark.parametrize("name", shipped_configs())
def test_our_own_configs_hold_only_settings(name):
    cfg = load_config(name, RunOptions())
    assert checked(cfg).keys() == cfg.keys()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("stage.epoch=50", 'stage.epoch: no such setting; did you mean "epochs"'),
        ("model.precison=fp32", 'model.precison: no such setting; did you mean "precision"'),
        ("feature_cach=False", 'did you mean "feature_cache"'),
        ("stage.labelling.deviation=2", 'did you mean "deviations"'),
        ("model.test_cfg.rcnn.score_th=0.3", 'did you mean "score_thr"'),
        ("model.test_cfg.rpn.offpeak=0", 'did you mean "off_peak"'),
        ("model.train_cfg.rcnn.sampler.nun=8", 'did you mean "num"'),
        ("model.roi_head.rules.novelty.false_alarm=1", 'did you mean "false_alarms"'),
        ("model.roi_head.rules.novelti.fit=1", 'did you mean "novelty"'),
        ("optim_wrapper.optimizer.weight_decy=0", 'did you mean "weight_decay"'),
        ("optim_wrapper.optimizer.type=AdamV", "is not a registered module"),
        ("train_dataloader.batchsize=2", 'did you mean "batch_size"'),
        ("train_dataloader.dataset.ann_file=a.json", "no such setting"),
        ("train_dataloader.dataset.type=CocoDataset", "data.path"),
        ("train_dataloader.dataset.pipeline.9.scale=1", "no such setting"),
        ("train_cfg.max_iters=5", "stage.max_iters"),
        ("train_cfg.val_interval=5", "without val_cfg"),
        ("model.roi_head.bbox_head.num_classes=7", "3 known classes"),
        ("model.trains=[backbone]", "rpn_head, roi_head"),
        ("model.test_cfg.rcnn.nms.type=soft_nms", "plain NMS"),
        ("stage.epochs=many", "must be int or float"),
        ("stage.epochs", "KEY=VALUE"),
        ("data.path=elsewhere", "give one of them"),
        ("device=cuda:9", "give --device cpu"),
    ],
)
def test_a_setting_with_no_effect_is_refused(data, option, message):
    with pytest.raises(UserError, match=message):
        configure(load_config(STAGE, RunOptions(data=data, known=KNOWN, cfg_options=[option])))


def test_a_variable_of_an_inherited_config_has_to_be_used(data, tmp_path):
    text = f'_base_ = __import__("mmunkad").config_path("{STAGE}")\ndata_root = {str(data)!r}  # data_root is ours\n'
    (tmp_path / "unused.py").write_text(text)
    with pytest.raises(UserError, match="data_root: no such setting"):
        configure(load_config(tmp_path / "unused.py", RunOptions()))
    (tmp_path / "used.py").write_text(text + "data = dict(path=data_root)")
    assert configure(load_config(tmp_path / "used.py", RunOptions()))[0].data.path == str(data)
    (tmp_path / "child.py").write_text('_base_ = "used.py"\ndata_root = "elsewhere"')
    for config, options in (("child.py", []), ("used.py", ["data_root=elsewhere"])):
        with pytest.raises(UserError, match="data_root: no such setting"):
            configure(load_config(tmp_path / config, RunOptions(cfg_options=options)))


def test_the_data_may_be_named_in_the_options_for_the_config(data):
    cfg, task = configure(load_config(STAGE, RunOptions(demo=True, cfg_options=[f"data.path={data}"])))
    assert cfg.data.path == str(data) and len(task.tests["test"].images) == 9


def test_another_size_in_the_pipeline_is_not_overridden(data, tmp_path):
    with pytest.raises(UserError, match=r"gives 98 x 98 pixels.*model\.backbone\.size"):
        runner("stage1_unkad_dinov2", tmp_path, data, **{"train_dataloader.dataset.pipeline.1.scale": (98, 98)}).train()


def test_crowded_data_raises_the_caps(data):
    task = load_task(path=data)
    crowded = replace(task.train.images[0], labels=np.zeros(144, int))
    cfg = load_config("stage4_unkad", RunOptions(data=data))
    for images, cap in ((task.train.images, 100), ((crowded,), 288)):
        configured, _ = configure(cfg, replace(task, train=replace(task.train, images=images)))
        assert configured.model.test_cfg.rcnn.max_per_img == cap


@pytest.mark.parametrize(("mark", "message"), [("iscrowd", "marked as a crowd"), ("difficult", "marked as difficult")])
def test_data_with_no_box_to_learn_is_refused(data, tmp_path, mark, message):
    path = shutil.copytree(data, tmp_path / "shapes") / "train.json"
    coco = json.loads(path.read_text())
    path.write_text(json.dumps(coco | {"annotations": [box | {mark: 1} for box in coco["annotations"]]}))
    with pytest.raises(UserError, match=message):
        runner("stage1_unkad_dinov2", tmp_path / "run", path).train()


@HOOKS.register_module(force=True)
class WatchingHook(Hook):
    """Notes each validation, and can stop a run as a kill would."""

    priority, validations, stop_at = "LOWEST", (), None

    def after_val_epoch(self, runner, metrics=None):
        self.validations += ((runner.iter, metrics["open_set/test/mAP_all"]),)

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if runner.iter + 1 == self.stop_at:
            raise KeyboardInterrupt


@pytest.fixture
def last_stage(trained, data, tmp_path):
    """Builds a runner for stage 4 on a copy of a finished run. Returns it with its `WatchingHook`."""

    def build(name, hooks=(), **settings):
        if not (tmp_path / name).exists():
            shutil.copytree(trained("unkad_plus"), tmp_path / name, ignore=shutil.ignore_patterns("stage4"))
        settings |= small(STAGE) | {"stage.max_iters": 30, "custom_hooks": list(hooks)}
        stage = build_runner(STAGE, RunOptions(data=data, known=KNOWN, work_dir=tmp_path / name, cfg_options=settings))
        stage.register_hook(watcher := WatchingHook())
        return stage, watcher

    return build


def test_validation_runs_at_its_interval_and_changes_no_weight(last_stage, trained, tmp_path):
    stage, watcher = last_stage("run", **{"val_cfg": {}, "train_cfg.val_interval": 12})
    stage.train()
    assert [step for step, _ in watcher.validations] == [12, 24, 30]
    assert watcher.validations[-1][1] == stage.test()["open_set/test/mAP_all"] > 0
    assert same(weights(tmp_path / "run", 4)[LEARNT], weights(trained("unkad_plus"), 4)[LEARNT])


def test_the_average_of_an_ema_hook_is_the_model_also_after_a_stop(last_stage, trained, tmp_path):
    hooks, often = [dict(type="EMAHook", momentum=0.1)], {"default_hooks.checkpoint.seconds": 0}
    whole, _ = last_stage("whole", hooks)
    whole.train()
    (average,) = (hook.ema_model.module.state_dict() for hook in whole.hooks if hasattr(hook, "ema_model"))
    final = weights(tmp_path / "whole", 4)[LEARNT]
    assert torch.equal(final, average[LEARNT]) and not torch.equal(final, weights(trained("unkad_plus"), 4)[LEARNT])

    stopped, watcher = last_stage("stopped", hooks, **often)
    watcher.stop_at = 3
    with pytest.raises(KeyboardInterrupt):
        stopped.train()
    last_stage("stopped", hooks)[0].train()
    assert torch.equal(weights(tmp_path / "stopped", 4)[LEARNT], final)
    last_stage("stopped")[0].train()  # without the hook, that stage is no longer the one asked for
    assert same(weights(tmp_path / "stopped", 4)[LEARNT], weights(trained("unkad_plus"), 4)[LEARNT])


def test_a_mistake_in_any_stage_stops_the_training_before_it_begins(data, tmp_path):
    with pytest.raises(UserError, match="no such setting"):
        mmunkad.train(data, tmp_path / "run", cfg_options={"stage.epoch": 1})
    assert not (tmp_path / "run").exists()
