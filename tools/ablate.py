"""Train and score the zoo's recipe, `unkad_plus_format_1`, with each addition switched off in turn. Prints the table.

It trains on every second image of VOC07 trainval. It scores on the first 1,000 images of VOC07 test and on the even
halves of WR1 and the COCO set, so that the odd halves have no part in any choice.
Each variant starts from a copy of the whole recipe's run, so only the stages that its switch changes run again.
"""

import argparse
import json
import shutil
from dataclasses import replace
from pathlib import Path

from mmunkad.apis.stages import RunOptions, build_runner
from mmunkad.cli.main import plain_errors
from mmunkad.cli.options import add_run_options, run_options
from mmunkad.comparison.halves import half
from mmunkad.datasets.task import load_task
from mmunkad.structures.records import Task

RPN, HEAD, RULE = "model.rpn_head.", "model.roi_head.", "model.roi_head.rules.novelty."
SWITCHES = {  # the first stage that gets the switch, and the switch
    "nothing": (1, []),
    "second look": (4, [f"{HEAD}second_look=False"]),
    "class memory": (4, [f"{HEAD}memory=None"]),
    "fit": (4, [f"{RULE}fit=0"]),
    "foreground": (4, [f"{RULE}foreground=0"]),
    "parts": (4, [f"{RULE}part=0"]),
    "labels by the detector": (3, ["stage.labelling.by_detector=None"]),
    "steps 3 and 4": (3, ["stage.max_iters=0", "stage.labelling.by_detector=None"]),
    "nothing, with another seed": (1, ["randomness.seed=1"]),
    "difficult boxes": (1, ["train_dataloader.dataset.learn_difficult=False"]),
    "mosaics": (1, ["mosaics.share=0"]),
    "off-peak penalty": (1, ["model.test_cfg.rpn.off_peak=0"]),
    "slow projection": (1, [f"{RPN}tower.gain=1.0", f"{RPN}tower.dropout=0.0"]),
    "three priors": (1, [f"{RPN}anchor_generator.scales=[7]"]),
    "pseudo-labels": (1, ["stage.labelling.pseudo_labels=False", "stage.labelling.by_detector=None"]),
    "localisation objectness": (
        1,
        [f"{RPN}loss_localisation=None", f"{RPN}bbox_coder.type=DeltaXYWHBBoxCoder", "model.test_cfg.rpn.off_peak=0"],
    ),
}
COLUMNS = [
    ("closed", "mAP"),
    ("wr1", "U_F1"),
    ("wr1", "U_AP"),
    ("wr1", "FP_o"),
    ("coco", "U_AP"),
    ("coco", "U_recall_100"),
]


def reduced(task: Task) -> Task:
    tests = {key: half(task.tests[key], "even") for key in ("wr1", "coco")}
    tests["closed"] = replace(task.tests["closed"], images=task.tests["closed"].images[:1000])
    return replace(task, train=replace(task.train, images=task.train.images[::2]), tests=tests)


def figures(args: argparse.Namespace, task: Task, folder: Path, first: int, switch: list[str]) -> list[float]:
    if not (folder / "metrics.json").exists():
        own: dict = {"work_dir": str(folder), "cfg_options": [*args.cfg_options, "log_level=WARNING", *switch]}
        options = RunOptions(**run_options(args) | own)
        for stage in range(first, 5):
            build_runner(f"stage{stage}_unkad_plus_format_1", options, task).train()
        build_runner("stage4_unkad_plus_format_1", options, task, custom_hooks=[]).test()
    results = {result["set"]: result for result in json.loads((folder / "metrics.json").read_text())["results"]}
    return [results[key][name] for key, name in COLUMNS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=SWITCHES, default=SWITCHES, metavar="ADDITION")
    add_run_options(parser)
    parser.set_defaults(voc_coco="data", work_dir="work_dirs/ablation")
    args = parser.parse_args()
    if args.data or args.known or args.hide:
        parser.error("the ablation is for the benchmark's own classes, so it takes no --data, --known or --hide")
    with plain_errors():
        root, task = Path(args.work_dir), reduced(load_task(args.voc_coco))
        print(f"| without | {' | '.join(' '.join(column) for column in COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
        for name in dict.fromkeys(["nothing", *args.only]):
            folder = root / name.replace(",", "").replace(" ", "_")
            if name != "nothing" and not folder.exists():
                shutil.copytree(root / "nothing", folder, ignore=shutil.ignore_patterns("metrics.json", "logs"))
            row = figures(args, task, folder, *SWITCHES[name])
            print(f"| {name} | {' | '.join(str(round(value, 1)) for value in row)} |", flush=True)


if __name__ == "__main__":
    main()
