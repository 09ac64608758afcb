"""Detecting known and unknown objects from Python."""

import mmunkad.register  # noqa: F401

# isort: split
import copy
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData

from mmunkad.apis.engines import (
    cached_model,
    can_compile,
    choose_engine,
    compile_model,
    engine_key,
    stored_weights,
    with_fallback,
)
from mmunkad.apis.finder import Finder, exported_finder
from mmunkad.checkpoints.loading import LoadedModel, build_detector, in_fp32_on_the_cpu, load_detector
from mmunkad.checkpoints.model_file import weights_digest
from mmunkad.checkpoints.saving import save_detector
from mmunkad.datasets.transforms import with_our_reader
from mmunkad.engine.sizing import resize_step
from mmunkad.errors import UserError
from mmunkad.export.agreement import Agreement
from mmunkad.export.requirements import unmet_requirement
from mmunkad.models.detector import Batch, OpenSetFasterRCNN
from mmunkad.models.plus.zoom import ZoomRule, zoomed_count, zoomed_model
from mmunkad.recipes import DEFAULT_RECIPE
from mmunkad.runtime.images import Photo, read_image, unused_pages
from mmunkad.runtime.onnx_model import is_onnx
from mmunkad.runtime.photos import find_photos
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageSet
from mmunkad.teaching.examples import read_examples
from mmunkad.teaching.lesson import Lesson
from mmunkad.teaching.teach import teach

logger = logging.getLogger(__name__)
_ONE_AT_A_TIME = threading.Lock()  # a pipeline's steps keep state while they run


class OpenSetDetector:
    """A finished model. In its results, label `len(self.known)` is unknown.

    Args:
        model: a zoo name, a run directory, a checkpoint, or an exported ONNX file.
        rule: the rejection rule; by default the model's own.
        false_alarms: for `unkad_plus`, how many unknown boxes an ordinary image of the training data may get.
            More finds more, and is wrong more often.
        device: by default a CUDA GPU if there is one.
        precision: `auto` for bf16 where the processor has it, or `fp32`.
        conf: the least score of a kept known detection; by default the model's own.
        engine: `auto` for the fastest that the machine has, or `torch`. By default `$MMUNKAD_ENGINE`, or `auto`.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_RECIPE,
        rule: str | None = None,
        false_alarms: float | None = None,
        device: str | None = None,
        precision: str = "auto",
        conf: float | None = None,
        engine: str | None = None,
    ) -> None:
        self._options: dict[str, Any] = {"rule": rule, "false_alarms": false_alarms, "conf": conf}
        self._options |= {"device": device, "precision": precision}
        self._engine, self._name = choose_engine(engine), model
        self._loaded: LoadedModel | None
        self._finder: Finder | None
        self.lesson: Lesson | None = None  # what `teach` has just taught it
        if is_onnx(model):
            self._loaded, self._finder = None, exported_finder(Path(model), self._options)
            self.known = self._finder.known
        else:
            self._use(load_detector(model, **self._options), stored_weights(model))

    def _use(self, loaded: LoadedModel, weights: Any) -> None:
        """`weights` identifies the model among the compiled ones; with None, that is worked out when it is needed."""
        self._loaded, self._weights, self.known = loaded, weights, tuple(loaded.record.known)
        self._steps = with_our_reader(loaded.cfg.test_dataloader.dataset.pipeline)
        self.pipeline, self._zoom_rule = _composed(self._steps), ZoomRule.of(loaded.cfg)
        self._finder = None

    @property
    def loaded(self) -> LoadedModel:
        if self._loaded is None:
            raise UserError(f"{self._name}: an ONNX file can only detect; give the model that it was exported from")
        return self._loaded

    @property
    def model(self) -> OpenSetFasterRCNN:
        return self.loaded.model

    @property
    def finder(self) -> Finder:
        """The model in its engine. It is compiled, or read from the cache, when it is first needed."""
        if self._finder is None and self._engine == "auto" and not unmet_requirement() and can_compile(self.loaded):
            weights = self._weights or [weights_digest(self.model.state_dict()), self.loaded.record.config]
            key = engine_key(weights, self._options)
            if compiled := cached_model(key) or compile_model(self.loaded, key, self._in_pytorch):
                self._finder = Finder(self.known, with_fallback(compiled, self._in_pytorch), lambda: key)
        self._finder = self._finder or Finder(self.known, self._in_pytorch, self.loaded.digest)
        return self._finder

    def __getstate__(self) -> dict[str, Any]:
        """A copy, or a detector that is sent to another process, opens its engine again."""
        return {key: None if key == "_finder" and self._loaded else value for key, value in vars(self).items()}

    def __call__(self, images: Photo | Iterable[Photo], keep_all: bool = False) -> list[DetDataSample]:
        """One sample for each file, each photo in a folder, each file's bytes, each RGB array and each PIL image.

        `pred_instances` has `bboxes` (x1, y1, x2, y2, in the pixels of the photo as a viewer shows it), `scores`,
        `labels` and `kept`. `keep_all` adds the detections below the operating point, whose `kept` is False.
        """
        return list(self.stream(images, keep_all))

    def stream(self, images: Photo | Iterable[Photo], keep_all: bool = False) -> Iterator[DetDataSample]:
        """As calling the detector, but one sample at a time."""
        for item in _items(images):
            image = read_image(item["img"] if "img" in item else item["img_path"])
            found = self.finder.find(image)
            yield _sample(found if keep_all else found.where(found.kept), image, img_path=item["img_path"])

    def track(self, frames: str | Path | Iterable[Photo], stride: int = 1) -> Iterator[DetDataSample]:
        """One sample for every `stride`-th frame of a video file, or of any iterable of images, such as a camera's.

        Each has its `frame` number, and a file's has its `time` in seconds. `pred_instances` also has `track_ids`. A
        track keeps the label that it was first seen with.
        """
        from mmunkad.video.frames import VideoFile, numbered
        from mmunkad.video.tracking import Tracker

        video = VideoFile(Path(frames), stride) if isinstance(frames, str | os.PathLike) else None
        tracker = Tracker(video.rate if video else None)
        for frame in video or numbered(cast(Any, frames), stride):
            found, ids = tracker.with_first_labels(self.finder.find(frame.image))
            sample = _sample(found, frame.image, img_path=None, frame=frame.number, time=frame.time)
            sample.pred_instances.track_ids = torch.from_numpy(ids)
            yield sample
        if video and video.damage:
            logger.warning("warning: %s", video.damage)

    def to_supervision(self, sample: DetDataSample) -> Any:
        """One result as supervision's `Detections`, with its class names and any track ids."""
        import supervision

        found = supervision.Detections.from_mmdetection(sample)
        found.data["class_name"] = np.array([*self.known, "unknown"])[found.class_id]
        if "track_ids" in sample.pred_instances:
            found.tracker_id = sample.pred_instances.track_ids.numpy()
        return found

    @torch.no_grad()
    def _in_pytorch(self, image: np.ndarray) -> ImageDetections:
        read, *steps = self.pipeline.transforms
        with _ONE_AT_A_TIME:
            photo = read({"img": image, "img_path": None})
            found = self.model.test_step(pseudo_collate([Compose(steps)(dict(photo))]))[0].pred_instances
            rule, (height, width) = self._zoom_rule, image.shape[:2]
            if rule and (zoom := float(rule(width, height, found.bboxes, found.scores, found.kept))) > 1:
                larger = copy.deepcopy(self._steps[1:])
                resize_step(larger)["patches"] = zoomed_count(resize_step(larger)["patches"], zoom)
                found = (
                    zoomed_model(self.model, zoom)
                    .test_step(pseudo_collate([_composed(larger)(photo)]))[0]
                    .pred_instances
                )
        return ImageDetections.of(found)

    def teach(
        self, examples: str | Path | ImageSet, progress: Callable[[int, int], None] | None = None
    ) -> "OpenSetDetector":
        """A new detector that also knows the classes of `examples`, an export. This one stays as it is.

        `progress` is called with how much is done, and of how much.
        """
        examples = examples if isinstance(examples, ImageSet) else read_examples(examples)
        taught = copy.copy(self)
        weights, record, samples, taught.lesson = teach(self.loaded, examples, progress)
        taught._use(build_detector(weights, record, samples, self.loaded.path, **self._options), None)
        return taught

    def save(self, folder: str | Path) -> None:
        """Write the whole model into `folder`, which `--model` and `OpenSetDetector` then take."""
        save_detector(self.loaded, Path(folder))

    def export(self, path: str | Path, photos: Iterable[Photo] = ()) -> Agreement:
        """Write the whole model as one ONNX file, once that has been checked against the model, also on `photos`."""
        if problem := unmet_requirement():
            raise UserError(problem)
        from mmunkad.export.export import export_model

        images = (read_image(item.get("img", item["img_path"])) for item in _items(photos))
        reference = copy.copy(self)
        reference._use(in_fp32_on_the_cpu(self.loaded), None)
        return export_model(self.loaded, Path(path), reference._in_pytorch, images)

    def prepare(self, images: Photo | Iterable[Photo]) -> Batch:
        """The first step of prediction, for all the images at once. `model.network` and `model.postprocess` follow."""
        return self.model.prepare(pseudo_collate([self.pipeline(item) for item in _items(images)]))


def _sample(found: ImageDetections, image: np.ndarray, **about: Any) -> DetDataSample:
    columns = zip(("bboxes", "scores", "labels", "kept"), map(torch.from_numpy, found), strict=True)
    return DetDataSample(metainfo={"ori_shape": image.shape[:2], **about}, pred_instances=InstanceData(**dict(columns)))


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
