"""Wrote `format_1.tar.xz`. Run it in an empty folder, with a checkout of commit 0de09f0 on PYTHONPATH."""

import json
import runpy
import shutil
import tarfile
from pathlib import Path

from PIL import Image

import mmunkad
from mmunkad.cli.main import main
from mmunkad.datasets.builtin import builtin_folder

SHORT = ["stage.max_iters=6", "model.precision=fp32", "model.test_cfg.rpn.max_per_img=20"]
HEAD = "model.roi_head."


def small_heads(channels, size):
    settings = [f"model.backbone.size={size}", f"model.rpn_head.in_channels={2 * channels}"]
    settings += ["model.rpn_head.tower.width=8", "model.rpn_head.feat_channels=8", f"{HEAD}memory.size=60"]
    settings += [f"{HEAD}bbox_roi_extractor.{key}" for key in (f"in_channels={2 * channels}", "width=2")]
    settings += [f"{HEAD}bbox_roi_extractor.mean_channels={channels}", f"{HEAD}memory.channels={channels}"]
    return [*settings, f"{HEAD}bbox_head.in_channels={72 + channels}", f"{HEAD}bbox_head.fc_out_channels=16"]


PLUS = [*SHORT, *small_heads(64, 64), "model.backbone.model_name=test_vit", "model.backbone.pretrained=False"]
PLUS += ["model.backbone.layers=[0,1]", "mosaics.share=0", "default_hooks.checkpoint.seconds=0"]
RESNET = [*SHORT, "model.backbone.depth=18", "model.backbone.base_channels=2", "model.backbone.weights=None"]
RESNET += ["model.neck.in_channels=[2,4,8,16]", "model.neck.out_channels=4", "model.rpn_head.in_channels=4"]
RESNET += ["model.rpn_head.feat_channels=4", f"{HEAD}bbox_roi_extractor.out_channels=4"]
RESNET += [f"{HEAD}bbox_head.in_channels=4", f"{HEAD}bbox_head.fc_out_channels=8"]
RESNET += ["train_dataloader.dataset.pipeline.2.scale=(96,96)", "test_dataloader.dataset.pipeline.1.scale=(96,96)"]


def train(recipe, work_dir, settings):
    main(["train", "--recipe", recipe, "--data", "data", "--work-dir", work_dir, "--cfg-options", *settings])


def write_data():
    coco = json.loads((builtin_folder() / "train.json").read_text())
    coco["images"] = coco["images"][:12]
    coco["annotations"] = [box for box in coco["annotations"] if box["image_id"] <= 12]
    Path("data").mkdir()
    for image in coco["images"]:
        Image.open(builtin_folder() / "train" / image["file_name"]).save(f"data/{image['file_name']}", quality=30)
    Path("data/boxes.json").write_text(json.dumps(coco))


def stop_in_stage_2():
    from mmunkad.engine.training import ProgressHook

    save = ProgressHook.after_train_iter

    def save_and_stop(hook, runner, *args, **kwargs):
        save(hook, runner, *args, **kwargs)
        if (runner.stage.number, runner.iter) == (2, 2):
            raise InterruptedError

    ProgressHook.after_train_iter = save_and_stop
    try:
        train("unkad_plus", "stopped", PLUS)
    except SystemExit:
        ProgressHook.after_train_iter = save


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return None if "logs" in Path(member.name).parts else member


write_data()
train("unkad_plus", "finished", PLUS)
stop_in_stage_2()
train("unkad", "resnet", RESNET)
train("unkad_plus", "for_zoo", [*SHORT, *small_heads(384, 56)])
export = runpy.run_path(str(Path(mmunkad.__file__).parents[1] / "tools/publish.py"))["export"]
export.__globals__["WEIGHTS"] = Path()
export(Path("for_zoo"))
shutil.rmtree("for_zoo")
expected = {"settings": {"finished": PLUS, "stopped": PLUS, "resnet": RESNET}}
for model in ("finished", "resnet", "unkad_plus.safetensors"):
    found = mmunkad.OpenSetDetector(model, precision="fp32")("data/train_000.jpg", True)[0].pred_instances
    expected[model] = {key: found.get(key).tolist() for key in ("bboxes", "scores", "labels")}
Path("expected.json").write_text(json.dumps(expected))
with tarfile.open("format_1.tar.xz", "w:xz", preset=9) as archive:
    for name in ("data", "finished", "stopped", "resnet", "unkad_plus.safetensors", "expected.json"):
        archive.add(name, filter=anonymous)
