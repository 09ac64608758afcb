"""Pictures of a tested model's detections."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import Hook

from mmunkad.runtime.drawing import draw_detections, save_picture
from mmunkad.runtime.files import clear
from mmunkad.runtime.images import read_image
from mmunkad.runtime.manifest import Manifest
from mmunkad.structures.detections import ImageDetections


@HOOKS.register_module()
class PicturesHook(Hook):
    """Draws about `count` test images, evenly spread, or all of them for None.

    They go into `folder`. By default they replace an earlier test's, in `test_pictures/` in the run directory.
    """

    def __init__(self, count: int | None = 24, min_known_score: float = 0.3, folder: str | None = None) -> None:
        self.count, self.min_known_score, self.chosen_folder = count, min_known_score, folder

    def before_test(self, runner: Any) -> None:
        run_dir = runner.stage.run_dir.path if hasattr(runner, "stage") else runner.work_dir
        self.folder = Path(self.chosen_folder or Path(run_dir, "test_pictures"))
        if is_main_process() and not self.chosen_folder:
            clear(self.folder)
        barrier()
        dataset, self.manifest = runner.test_dataloader.dataset, Manifest(self.folder)
        self.known = dataset.metainfo["classes"][:-1]
        self.every = 1 if self.count is None else self.count and max(len(dataset) // self.count, 1)

    def after_test_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence = ()) -> None:
        for sample in outputs:
            if self.every and sample.img_id % self.every == 0:
                found = ImageDetections.of(sample.pred_instances)
                shown = found.kept & ((found.scores >= self.min_known_score) | (found.labels == len(self.known)))
                picture = draw_detections(read_image(sample.img_path), *found.where(shown)[:3], self.known)
                save_picture(picture, self.folder / f"{sample.img_id}_{Path(sample.img_path).stem}.jpg", self.manifest)
