"""Time mmunkad on real images: beside its peers, and against its own bare network.

detection  `detect`, the cache and `evaluate`, beside release 0.1.0, YOLOv8s and `eval_map`
engines    what the compiled model, or an ONNX file, does to the figures on WR1
peers      the `unkad` model beside stock MMDetection and torchvision, interleaved, each in its own process
rules      what a rejection rule adds to `unkad`'s inference
folder     all of `detect` but the model, on many tiny photos
video      the same on a tiny video, of 6 minutes and of an hour
epoch      how much of a cached training epoch is spent in the model
precision  what bf16 does to the figures of the shipped `unkad_plus`
"""

import argparse
import io
import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

import mmunkad
from mmunkad.apis.detect_job import DetectJob
from mmunkad.apis.stages import RunOptions, build_runner
from mmunkad.checkpoints.model_file import read_record
from mmunkad.datasets.benchmark import benchmark_set
from mmunkad.evaluation.curves import known_ap, unweighted
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.protocols import evaluate
from mmunkad.evaluation.truth import Truth
from mmunkad.runtime.photos import find_photos
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageRecord

TASKS = ("inference", "step 1", "step 2")
AVX2_ONLY = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.3f} ({min(seconds):.3f}-{max(seconds):.3f})"


def peers(args: argparse.Namespace, images: Sequence[ImageRecord]) -> None:
    here, plain = sys.executable, "as installed"
    entries = [("mmunkad", here, plain), ("MMDetection", here, plain), ("torchvision", here, plain)]
    entries += [("MMDetection, compiled MMCV", args.compiled_python, plain)] if args.compiled_python else []
    entries += [] if args.no_bf16 else [("MMDetection", here, "bf16"), ("torchvision", here, "bf16")]
    entries += [("MMDetection", here, "amp")] if torch.cuda.is_available() else []
    env = os.environ | (AVX2_ONLY if args.no_bf16 else {})
    script, workers = Path(__file__).with_name("benchmark_models.py"), dict[str, Any]()
    with tempfile.TemporaryFile("w+") as log:
        for name, python, mode in entries:
            pipes: dict = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            workers[f"{name}, {mode}"] = subprocess.Popen([python, script, name, mode], env=env, text=True, **pipes)

        def answer(worker: Any) -> str:
            if line := worker.stdout.readline():
                return line
            log.seek(0)
            sys.exit(log.read())

        for worker in workers.values():
            answer(worker)
        seconds = defaultdict(list)
        for task in TASKS:
            for record in tqdm([images[0], *images], task):  # the first is a warm-up
                for title, worker in workers.items():
                    job = {"task": task, "image": str(record.path), "boxes": record.boxes.tolist()}
                    job["batch"] = 1 if task == "inference" else args.batch
                    print(json.dumps(job), file=worker.stdin, flush=True)
                    seconds[title, task].append(float(answer(worker)))
        for worker in workers.values():
            worker.communicate()
    print("\nSeconds a batch: median (range), and the median of the ratio to mmunkad on the same image")
    print(f"| | {' | '.join(TASKS)} |\n|---|---|---|---|")
    for title in workers:
        cells = []
        for task in TASKS:
            theirs, ours = seconds[title, task][1:], seconds[f"mmunkad, {plain}", task][1:]
            cells.append(f"{spread(theirs)} {statistics.median(a / b for a, b in zip(theirs, ours, strict=True)):.2f}x")
        print(f"| {title} | {' | '.join(cells)} |")


def timed(function: Callable, seconds: list[float]) -> Callable:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        result = function(*args, **kwargs)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
        return result

    return wrapper


def rules(args: argparse.Namespace, images: Sequence[ImageRecord]) -> None:
    detector = mmunkad.OpenSetDetector(args.unkad_run, engine="torch")
    head, network, own = detector.model.roi_head, list[float](), defaultdict[str, list[float]](list)
    detector.model.network = timed(detector.model.network, network)
    for name in ("none", "direct", "msp", "energy"):
        head.rules[name].forward = timed(head.rules[name].forward, own[name])
    for record in images:
        for head.test_cfg.rule in own:
            detector(record.path)
    base = statistics.median(network) + statistics.median(own["none"])
    print(f"\nThe network takes {spread(network)} s an image")
    for name, seconds in own.items():
        extra = (statistics.median(seconds) - statistics.median(own["none"])) / base
        print(f"rule {name}: {1000 * statistics.median(seconds):.1f} ms, {extra:+.1%} over no rule")


def detection(args: argparse.Namespace, _images: Sequence[ImageRecord]) -> None:
    from benchmark_detection import print_table

    print_table(args, os.environ | (AVX2_ONLY if args.no_bf16 else {}))


def engines(args: argparse.Namespace, _images: Sequence[ImageRecord]) -> None:
    from mmunkad.evaluation.detections import Detections

    wr1, detector = benchmark_set(args.voc_coco, "wr1"), mmunkad.OpenSetDetector(args.model)
    samples = tqdm(detector.stream([record.path for record in wr1.images], keep_all=True), total=len(wr1.images))
    figures = evaluate(wr1, Detections.from_images([ImageDetections.of(own.pred_instances) for own in samples])).metrics
    print(f"\n{args.model} on WR1:", *(f"{key} {figures[key]:.2f}" for key in ("mAP", "U_F1", "U_AP")))


def folder(args: argparse.Namespace, _images: Sequence[ImageRecord]) -> None:
    found = ImageDetections(np.array([[1.0, 2, 20, 20]] * 3), np.full(3, 0.5), np.zeros(3, int), np.ones(3, bool))
    Image.new("RGB", (32, 32)).save(photo := io.BytesIO(), "JPEG")
    for count in (args.photos // 10, args.photos):
        with tempfile.TemporaryDirectory() as name:
            for index in range(count):
                Path(name, f"{index}.jpg").write_bytes(photo.getvalue())
            for title in ("the first run", "the same command again"):
                started = time.perf_counter()
                DetectJob(find_photos([name]).paths, Path(name, "out"), lambda _: found, ["cat"], "").run()
                seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                print(f"{count} photos, {title}: {seconds:.1f} s, and a peak of {peak / 1024:.0f} MB so far")


def video(_args: argparse.Namespace, _images: Sequence[ImageRecord]) -> None:

    from mmunkad.video.writing import write_video

    rate, picture, calls = 30, Image.new("RGB", (96, 64)), itertools.count()

    def find(_image: np.ndarray) -> ImageDetections:
        """An object that crosses the frame every 2 seconds, as a new track."""
        left = next(calls) % (2 * rate)
        return ImageDetections(np.array([[left, 20.0, left + 20, 40]]), np.ones(1), np.zeros(1, int), np.ones(1, bool))

    for minutes in (6, 60):
        with tempfile.TemporaryDirectory() as name:
            path, frames = Path(name, "clip.mp4"), minutes * 60 * rate
            write_video(((number / rate, picture) for number in range(frames)), rate, path, path)
            started = time.perf_counter()
            DetectJob({path.name: path}, Path(name, "out"), find, ["cat"], "").run()
            seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(f"{frames} frames: {seconds:.0f} s, and a peak of {peak / 1024:.0f} MB so far")


def epoch(args: argparse.Namespace, _images: Sequence[ImageRecord]) -> None:
    with tempfile.TemporaryDirectory() as work_dir:
        settings = {"log_level": "WARNING", "stage.epochs": 1}
        options = RunOptions(voc_coco=args.voc_coco, work_dir=work_dir, cfg_options=settings)
        for stage in (1, 2):
            runner = build_runner(f"stage{stage}_unkad_plus_format_1", options)
            model, steps, reading = runner.detector, list[float](), list[float]()
            model.train_step = timed(model.train_step, steps)
            model.data_preprocessor.forward = timed(model.data_preprocessor.forward, reading)
            runner.train()
            whole = read_record(runner.stage.run_dir.model(stage)).facts["seconds_training"]
            share = (sum(steps) - sum(reading[: len(steps)])) / whole
            print(f"\nstep {stage}: {len(steps)} batches in {whole:.1f} s, {share:.1%} in forward, backward and update")


def precision(args: argparse.Namespace, _images: Sequence[ImageRecord]) -> None:
    from mmunkad.apis.detector import OpenSetDetector

    # isort: split
    from mmunkad.comparison.rule_outputs import run_detections
    from mmunkad.engine.loader import ImageLoader

    closed, wr1 = (benchmark_set(args.voc_coco, name) for name in ("closed", "wr1"))
    closed = replace(closed, images=closed.images[: args.closed_images])
    print(f"\nmAP is on the first {len(closed.images)} images of VOC07 test")
    for name in ("auto", "fp32"):
        detector = OpenSetDetector(precision=name)
        with tempfile.TemporaryDirectory() as folder:
            run = run_detections(
                ImageLoader(detector.model, detector.loaded.cfg), name, {"closed": closed, "wr1": wr1}, Path(folder)
            )
        found = next(row.detections for row in run.rules if row.rule == "novelty")
        matching = Matching(Truth.of(closed), found["closed"])
        points, area = (100 * known_ap(matching, unweighted(matching), eleven)[:, 0] for eleven in (True, False))
        f1 = evaluate(wr1, found["wr1"]).metrics["U_F1"]
        print(f"{detector.model.compute_dtype}: mAP {points.mean():.2f}, by area {area.mean():.2f}, WR1 U-F1 {f1:.2f}")
        print(f"11-point AP by class: {points.round(1).tolist()}")


def main() -> None:
    parts = {part.__name__: part for part in (detection, engines, peers, rules, folder, video, epoch, precision)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--voc-coco", required=True, metavar="DIR")
    parser.add_argument("--images", type=int, default=5, help="timed images, from the end of VOC07 test")
    parser.add_argument("--batch", type=int, default=2, help="images in a training step (default: the recipe's)")
    parser.add_argument("--closed-images", type=int, help="for `precision`: so many of VOC07 test (default: all)")
    parser.add_argument("--photos", type=int, default=100_000, help="for `folder`")
    parser.add_argument("--compiled-python", help="the interpreter of an environment with compiled MMCV and mmunkad")
    parser.add_argument("--no-bf16", action="store_true", help="hold PyTorch to AVX2, as on a CPU without bf16")
    parser.add_argument("--unkad-run", default="work_dirs/unkad", help="a finished run of `unkad`, for `rules`")
    parser.add_argument("--model", default="unkad_plus", help="for `engines`")
    parser.add_argument("--release", type=Path, metavar="DIR", help="for `detection`: a checkout of release 0.1.0")
    parser.add_argument("--yolo-python", help="for `detection`: the interpreter of an environment with Ultralytics")
    parser.add_argument("--folder-size", type=int, default=150, help="for `detection`")
    args = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for part in args.parts:
        parts[part](args, benchmark_set(args.voc_coco, "closed").images[-args.images :])


if __name__ == "__main__":
    main()
