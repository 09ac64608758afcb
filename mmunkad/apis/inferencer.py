"""Detecting known and unknown objects from Python."""

import mmunkad.register  # noqa: F401

# isort: split
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope
from PIL import Image

from mmunkad.apis.zoo import DEFAULT_RECIPE, model_file, read_model
from mmunkad.engine.checkpoints import load_weights, stored_config
from mmunkad.engine.passes import with_our_reader
from mmunkad.errors import UserError
from mmunkad.runtime.palette import open_set_meta
from mmunkad.runtime.photos import photos_in

Photo = str | Path | np.ndarray | Image.Image


class OpenSetDetector:
    """A finished model. In its results, label `len(self.known)` is unknown.

    Args:
        model: a zoo name, a run directory or a checkpoint.
        rule: the rejection rule; by default the model's own.
        false_alarms: for `unkad_plus`, how many unknown boxes an ordinary image of the training data may get.
            More finds more, and is wrong more often.
        device: by default a GPU if there is one.
        precision: `auto` for bf16 where the processor has it, or `fp32`.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_RECIPE,
        rule: str | None = None,
        false_alarms: float | None = None,
        device: str | None = None,
        precision: str = "auto",
    ) -> None:
        weights, self.record = read_model(model)
        path = model_file(model)
        if self.record.stage != 4:
            raise UserError(f"{path}: is from stage {self.record.stage}; detection needs the model of stage 4")
        self.cfg = Config(stored_config(self.record, path))
        self.cfg.model.precision = precision
        test_cfg = self.cfg.model.test_cfg.rcnn
        test_cfg.rule = rule or test_cfg.rule
        if false_alarms is not None:
            if "false_alarms" not in (self.cfg.model.roi_head.rules.get(test_cfg.rule) or ()):
                raise UserError(f'{path}: the rule "{test_cfg.rule}" has no false-alarm setting')
            self.cfg.model.roi_head.rules[test_cfg.rule].false_alarms = false_alarms
        for name, rule_cfg in self.cfg.model.roi_head.rules.items():
            if rule_cfg and rule_cfg.type not in MODELS:
                raise UserError(f'{path}: its rule "{name}" is a {rule_cfg.type}; import the module that registers it')
        with DefaultScope.overwrite_default_scope("mmdet"):
            self.model = MODELS.build(self.cfg.model)
            self.pipeline = Compose(with_our_reader(self.cfg.test_dataloader.dataset.pipeline))
        load_weights(self.model, weights, path)
        self.model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
        self.known = tuple(self.record.known)
        self.model.dataset_meta = open_set_meta(self.known)

    def __call__(self, images: Photo | Iterable[Photo], keep_all: bool = False) -> list[DetDataSample]:
        """One sample for each file, each photo in a folder, each RGB array and each PIL image.

        `pred_instances` has `bboxes` (x1, y1, x2, y2, in the pixels of the photo as a viewer shows it), `scores`,
        `labels` and `kept`. `keep_all` adds the detections below the operating point, whose `kept` is False.
        """
        return list(self.stream(images, keep_all))

    def stream(self, images: Photo | Iterable[Photo], keep_all: bool = False) -> Iterator[DetDataSample]:
        """As calling the detector, but one sample at a time."""
        for source in [images] if isinstance(images, Photo) else images:
            for photo in photos_in(Path(source)) if isinstance(source, str | Path) else [source]:
                item = {"img_path": str(photo)} if isinstance(photo, Path) else {"img": photo, "img_path": None}
                with torch.no_grad():
                    (sample,) = self.model.test_step(pseudo_collate([self.pipeline(item)]))
                if not keep_all:
                    sample.pred_instances = sample.pred_instances[sample.pred_instances.kept]
                yield sample
