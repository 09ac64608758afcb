"""One contestant of `benchmark_detection.py`: reads a photo's path a line, and answers with the seconds that it took.

YOLOv8s is built untrained from its YAML file, so it finds nothing, and its NMS has no work. Ultralytics is under the
AGPL, and is used only here, in an environment of its own.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any


def detector(name: str) -> Callable[[str], Any]:
    if name == "mmunkad":
        import mmunkad

        return mmunkad.OpenSetDetector()
    from ultralytics import YOLO

    # isort: split
    import numpy as np
    import torch

    model = YOLO("yolov8s.yaml")
    model(np.zeros((64, 64, 3), np.uint8), verbose=False)  # the first call sets the number of threads
    if name == "threads":
        torch.set_num_threads(os.cpu_count() or 1)
    if name == "openvino":  # the network alone, at the size that it gives a photo of 4 : 3
        blocked: Any = None
        sys.modules["openvino.tools.ovc"] = blocked  # it would report to its makers
        import openvino

        torch.onnx.export(model.model.fuse().eval(), (images := torch.rand(1, 3, 480, 640),), "yolo.onnx", dynamo=False)
        compiled = openvino.Core().compile_model("yolo.onnx", "CPU")
        return lambda _: compiled(images.numpy())
    return lambda path: model(path, verbose=False)


if __name__ == "__main__":
    detect = detector(sys.argv[1])
    for line in sys.stdin:
        started = time.perf_counter()
        detect(line.rstrip("\n"))
        print("took", time.perf_counter() - started, flush=True)
