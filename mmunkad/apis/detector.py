"""Detecting known and unknown objects from Python."""

import mmunkad.register  # noqa: F401

# isort: split
import copy
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from mmcv.transforms import Compose
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope

from mmunkad.apis.closer_look import zoom_rule, zoomed_model, zoomed_steps
from mmunkad.checkpoints.loading import LoadedModel, build_detector, load_detector
from mmunkad.checkpoints.saving import save_detector
from mmunkad.datasets.transforms import with_our_reader
from mmunkad.errors import UserError
from mmunkad.models.detector import Batch
from mmunkad.recipes import DEFAULT_RECIPE
from mmunkad.runtime.images import Photo, unused_pages
from mmunkad.runtime.photos import find_photos
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageSet
from mmunkad.teaching.examples import read_examples
from mmunkad.teaching.lesson import Lesson
from mmunkad.teaching.teach import teach

logger = logging.getLogger(__name__)


class OpenSetDetector:
    """A finished model. In its results, label `len(self.known)` is unknown.

    Args:
        model: a zoo name, a run directory or a checkpoint.
        rule: the rejection rule; by default the model's own.
        false_alarms: for `unkad_plus`, how many unknown boxes an ordinary image of the training data may get.
            More finds more, and is wrong more often.
        device: by default a CUDA GPU if there is one.
        precision: `auto` for bf16 where the processor has it, or `fp32`.
        conf: the least score of a kept known detection; by default the model's own.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_RECIPE,
        rule: str | None = None,
        false_alarms: float | None = None,
        device: str | None = None,
        precision: str = "auto",
        conf: float | None = None,
    ) -> None:
        self._options: dict[str, Any] = {"rule": rule, "false_alarms": false_alarms, "conf": conf}
        self._options |= {"device": device, "precision": precision}
        self.lesson: Lesson | None = None  # what `teach` has just taught it
        self._use(load_detector(model, **self._options))

    def _use(self, loaded: LoadedModel) -> None:
        self.loaded, self.model, self.known = loaded, loaded.model, tuple(loaded.record.known)
        self._steps = with_our_reader(loaded.cfg.test_dataloader.dataset.pipeline)
        self.pipeline, self._zoom_rule = _composed(self._steps), zoom_rule(loaded.cfg)

    def __call__(self, images: Photo | Iterable[Photo], keep_all: bool = False) -> list[DetDataSample]:
        """One sample for each file, each photo in a folder, each file's bytes, each RGB array and each PIL image.

        `pred_instances` has `bboxes` (x1, y1, x2, y2, in the pixels of the photo as a viewer shows it), `scores`,
        `labels` and `kept`. `keep_all` adds the detections below the operating point, whose `kept` is False.
        """
        return list(self.stream(images, keep_all))

    def stream(self, images: Photo | Iterable[Photo], keep_all: bool = False) -> Iterator[DetDataSample]:
        """As calling the detector, but one sample at a time."""
        for item in _items(images):
            sample = self._detect(item)
            if not keep_all:
                sample.pred_instances = sample.pred_instances[sample.pred_instances.kept]
            yield sample

    @torch.no_grad()
    def _detect(self, item: dict[str, Any]) -> DetDataSample:
        read, *steps = self.pipeline.transforms
        photo = read(item)
        (sample,) = self.model.test_step(pseudo_collate([Compose(steps)(dict(photo))]))
        height, width = sample.ori_shape
        zoom = self._zoom_rule(width, height, ImageDetections.of(sample.pred_instances)) if self._zoom_rule else 1
        if zoom > 1:
            closer = _composed(zoomed_steps(self._steps[1:], zoom))(photo)
            (sample,) = zoomed_model(self.model, zoom).test_step(pseudo_collate([closer]))
        return sample

    def teach(
        self, examples: str | Path | ImageSet, progress: Callable[[int, int], None] | None = None
    ) -> "OpenSetDetector":
        """A new detector that also knows the classes of `examples`, an export. This one stays as it is.

        `progress` is called with how much is done, and of how much.
        """
        examples = examples if isinstance(examples, ImageSet) else read_examples(examples)
        taught = copy.copy(self)
        weights, record, samples, taught.lesson = teach(self.loaded, examples, progress)
        taught._use(build_detector(weights, record, samples, self.loaded.path, **self._options))
        return taught

    def save(self, folder: str | Path) -> None:
        """Write the whole model into `folder`, which `--model` and `OpenSetDetector` then take."""
        save_detector(self.loaded, Path(folder))

    def prepare(self, images: Photo | Iterable[Photo]) -> Batch:
        """The first step of prediction, for all the images at once. `model.network` and `model.postprocess` follow."""
        return self.model.prepare(pseudo_collate([self.pipeline(item) for item in _items(images)]))


def _composed(steps: list[Any]) -> Compose:
    with DefaultScope.overwrite_default_scope("mmdet"):
        return Compose(steps)


def _items(images: Any) -> Iterator[dict[str, Any]]:
    """What the pipeline starts from, for each image."""
    single = isinstance(images, Photo) or hasattr(images, "read") or not isinstance(images, Iterable)
    for source in [images] if single else images:
        if isinstance(source, str | os.PathLike):
            photos = find_photos([source])
            for note in photos.notes:
                logger.warning("note: %s", note)
            for name, path in photos.paths.items():
                if pages := unused_pages(path):
                    logger.warning("warning: %s", pages)
                yield {"img_path": str(Path(source, name) if os.path.isdir(source) else Path(source))}
        elif isinstance(source, Photo) or hasattr(source, "read"):
            yield {"img": source, "img_path": None}
        else:
            raise UserError(f"a {type(source).__name__} is no image; give a path, bytes, an RGB array or a PIL image")
