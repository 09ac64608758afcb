"""Train and score `unkad_plus` with each addition switched off in turn, and print the table.

Each variant starts from a copy of the whole recipe's run, so only the stages that its switch changes run again.
"""

import argparse
import json
import shutil
from pathlib import Path

from mmunkad.cli.main import plain_errors
from mmunkad.cli.stage import add_run_options, build_runner

RPN, HEAD, RULE = "model.rpn_head.", "model.roi_head.", "model.roi_head.rules.novelty."
SWITCHES = {
    "nothing": [],
    "localisation objectness": [
        f"{RPN}loss_localisation=None",
        f"{RPN}bbox_coder.type=DeltaXYWHBBoxCoder",
        "model.test_cfg.rpn.off_peak=0",
    ],
    "three priors": [f"{RPN}anchor_generator.scales=[7]"],
    "slow projection": [f"{RPN}tower.gain=1.0", f"{RPN}tower.dropout=0.0"],
    "off-peak penalty": ["model.test_cfg.rpn.off_peak=0"],
    "mosaics": ["mosaics.share=0"],
    "difficult boxes": ["train_dataloader.dataset.learn_difficult=False"],
    "pseudo-labels": ["stage.labelling.pseudo_labels=False", "stage.labelling.by_detector=None"],
    "labels by the detector": ["stage.labelling.by_detector=None"],
    "scene": [f"{HEAD}bbox_roi_extractor.scene=False", f"{HEAD}bbox_head.in_channels=2688"],
    "second look": [f"{HEAD}second_look=False"],
    "class memory": [f"{RULE}familiar=1.0", f"{RULE}doubt=0", f"{RULE}novelty=0"],
    "fit": [f"{RULE}fit=0"],
    "foreground": [f"{RULE}foreground=0"],
    "unknown logit": [f"{RULE}unknown_class=0"],
    "parts": [f"{RULE}part=0"],
}
COLUMNS = [
    ("closed", "mAP"),
    ("wr1", "U_F1"),
    ("wr1", "U_AP"),
    ("wr1", "FP_o"),
    ("coco", "U_AP"),
    ("coco", "U_recall_100"),
]


def figures(args: argparse.Namespace, folder: Path, switch: list[str]) -> list[float]:
    if not (folder / "metrics.json").exists():
        own = {"work_dir": str(folder), "cfg_options": [*args.cfg_options, "log_level=WARNING", *switch]}
        args = argparse.Namespace(**vars(args) | own)
        for stage in (1, 2, 3, 4):
            build_runner(f"stage{stage}_unkad_plus", args).train()
        build_runner("stage4_unkad_plus", args).test()
    results = {result["set"]: result for result in json.loads((folder / "metrics.json").read_text())["results"]}
    return [results[key][name] for key, name in COLUMNS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=SWITCHES, default=SWITCHES, metavar="ADDITION")
    add_run_options(parser)
    args = parser.parse_args()
    root = Path(args.work_dir or "work_dirs/ablation")
    print(f"| without | {' | '.join(' '.join(column) for column in COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
    with plain_errors():
        for name in dict.fromkeys(["nothing", *args.only]):
            folder = root / name.replace(" ", "_")
            if name != "nothing" and not folder.exists():
                shutil.copytree(root / "nothing", folder, ignore=shutil.ignore_patterns("metrics.json", "logs"))
            row = figures(args, folder, SWITCHES[name])
            print(f"| {name} | {' | '.join(str(round(value, 1)) for value in row)} |", flush=True)


if __name__ == "__main__":
    main()
