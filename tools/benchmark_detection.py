"""The `detection` part of `benchmark.py`. Both sides of each row run in turns, each in a process of its own."""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmark_evaluation import KNOWN, made_up

from mmunkad.datasets.benchmark import benchmark_set
from mmunkad.datasets.formats.coco_writer import coco_text
from mmunkad.runtime.results import Result
from mmunkad.structures.detections import ImageDetections

TOOLS = Path(__file__).resolve().parent
TURNS, TIMED_IMAGES = 3, 20


def row(title: str, times: Iterable[float], unit: str = "s") -> None:
    ours, theirs = times
    print(f"| {title} | {ours:.3g} {unit} | {theirs:.3g} {unit} | {theirs / ours:.2f} |", flush=True)


def run(command: Sequence[Any], checkout: Path, env: Mapping[str, str]) -> tuple[float, str]:
    """The seconds that Python takes with these arguments, and what it says. It imports mmunkad from `checkout`."""
    started, whole = time.perf_counter(), [sys.executable, *map(str, command)]
    done = subprocess.run(whole, cwd=checkout, env={**env, "PYTHONPATH": str(checkout)}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done.stderr


def commands(args: argparse.Namespace, photos: Sequence[Path], folder: Path, env: Mapping[str, str]) -> None:
    checkouts = TOOLS.parent, args.release.resolve()

    def detect(checkout: Path, count: int) -> float:
        return run(["-m", "mmunkad", "detect", *photos[:count], "--out", tempfile.mkdtemp(dir=folder)], checkout, env)[
            0
        ]

    row("`detect` on one photo, with a cold cache", (detect(checkout, 1) for checkout in checkouts))
    turns = [[detect(checkout, 1) for checkout in checkouts] for _ in range(TURNS)]
    row("`detect` on one photo", map(statistics.median, zip(*turns, strict=True)))
    row(f"`detect` on {len(photos)} photos, with pictures", (detect(checkout, len(photos)) for checkout in checkouts))

    def fill(checkout: Path) -> float:
        options = ["--demo", "--work-dir", tempfile.mkdtemp(dir=folder), "--cfg-options", "stage.max_iters=1"]
        own = {**env, "MMUNKAD_CACHE": tempfile.mkdtemp(dir=folder)}
        said = run(["tools/train.py", checkout / "configs/dinov2/stage1_unkad_dinov2.py", *options], checkout, own)[1]
        return 1000 / float(re.findall(r"features.*?100%.*?([\d.]+) ?image/s", said)[-1])

    row("filling the feature cache, an image of 448 x 448", map(fill, checkouts), unit="ms")


def beside_yolo(args: argparse.Namespace, photos: Sequence[Path], folder: Path, env: Mapping[str, str]) -> None:
    names = {"mmunkad": "", "defaults": "with its defaults", "threads": "on all cores", "openvino": "in OpenVINO"}
    env = {**env, "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(folder)}
    seconds: dict[str, list[float]] = {name: [] for name in names}
    with ExitStack() as stack:
        workers: dict[str, Any] = {}
        for name in names:
            command = [
                sys.executable if name == "mmunkad" else args.yolo_python,
                TOOLS / "benchmark_detectors.py",
                name,
            ]
            pipes: dict = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            workers[name] = stack.enter_context(subprocess.Popen(command, cwd=folder, env=env, **pipes))
        for photo in (photos[0], *photos[:TIMED_IMAGES]):  # the first is a warm-up
            for name, worker in workers.items():
                print(photo, file=worker.stdin, flush=True)
                seconds[name].append(float(next(line for line in worker.stdout if line.startswith("took "))[5:]))
    ours, *others = (1000 * statistics.median(own[1:]) for own in seconds.values())
    for title, theirs in zip(list(names.values())[1:], others, strict=True):
        row(f"an image, beside YOLOv8s {title}", (ours, theirs), "ms")


def evaluation(folder: Path, env: Mapping[str, str]) -> None:
    images, found = made_up(5000)
    (truth := folder / "truth.json").write_text(coco_text(images))
    entries: list[dict] = []
    columns = (own.reshape(5000, 100, *own.shape[1:]) for own in (found.boxes, found.scores, found.labels, found.kept))
    for record, *own in zip(images.images, *columns, strict=True):
        entries += Result(record.name, record.path, 0, ImageDetections(*own)).entries(images.known)
    (results := folder / "results.json").write_text(json.dumps(entries))
    ours = [
        "-m",
        "mmunkad",
        "evaluate",
        "--data",
        truth,
        "--known",
        ",".join(images.known),
        "--split",
        "all",
        "--detections",
        results,
    ]
    theirs = [TOOLS / "benchmark_eval_map.py", truth, results, KNOWN]
    turns = [[run(command, TOOLS.parent, env)[0] for command in (ours, theirs)] for _ in range(2)]
    row("`evaluate` on 500,000 detections, beside `eval_map`", map(statistics.median, zip(*turns, strict=True)))


def print_table(args: argparse.Namespace, env: Mapping[str, str]) -> None:
    photos = [record.path for record in benchmark_set(args.voc_coco, "closed").images[-args.folder_size :]]
    print("| | mmunkad | the other | times as fast |\n|---|---:|---:|---:|")
    folder = Path(tempfile.mkdtemp())
    try:
        env = {**env, "MMUNKAD_CACHE": str(folder / "cache")}
        if args.release:
            commands(args, photos, folder, env)
        if args.yolo_python:
            beside_yolo(args, photos, folder, env)
        if not args.no_bf16:
            evaluation(folder, env)
    finally:
        shutil.rmtree(folder)
