"""Pictures of a tested model's detections."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import Hook

from mmunkad.evaluation.metric import detection_arrays
from mmunkad.runtime.drawing import draw_detections, save_picture
from mmunkad.runtime.images import read_image


@HOOKS.register_module()
class PicturesHook(Hook):
    """Draws about `count` test images, evenly spread, into `test_pictures/` in the run directory."""

    def __init__(self, count: int = 24, min_known_score: float = 0.3) -> None:
        self.count, self.min_known_score = count, min_known_score

    def before_test(self, runner: Any) -> None:
        self.folder = runner.stage.run_dir / "test_pictures"
        if is_main_process() and self.folder.exists():
            shutil.rmtree(self.folder)
        barrier()

    def after_test_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence = ()) -> None:
        known = runner.task.train.known
        for sample in outputs:
            if sample.img_id % max(len(runner.test_dataloader.dataset) // self.count, 1) == 0:
                boxes, scores, labels, kept = detection_arrays(sample.pred_instances)
                kept = kept & ((scores >= self.min_known_score) | (labels == len(known)))
                picture = draw_detections(read_image(sample.img_path), boxes[kept], scores[kept], labels[kept], known)
                save_picture(picture, self.folder / f"{sample.img_id}_{Path(sample.img_path).stem}.jpg")
