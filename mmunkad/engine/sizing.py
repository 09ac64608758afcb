"""The rules by which the input's size, and the amount of augmentation, follow the training data.

Sizes are counted in tiles: one tile is the area of a square of `model.backbone.size` pixels.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from mmunkad.checkpoints.model_file import read_record
from mmunkad.structures.records import ImageRecord, ImageSet

PATCH_SIZE = 14
LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


def object_sizes(image: ImageRecord) -> np.ndarray:
    """The side of each object but the crowds over the side of the image, both as the square root of an area."""
    boxes = image.boxes[~image.crowd]
    return np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1) / (image.width * image.height))


def small_object_size(images: ImageSet) -> float:
    """The median of the class with the smallest boxes, or the lower quartile of all boxes if that is smaller."""
    size = np.concatenate([object_sizes(image) for image in images.images])
    label = np.concatenate([image.labels[~image.crowd] for image in images.images])
    return float(min(np.quantile(size, 0.25), *(np.median(size[label == each]) for each in np.unique(label))))


def largest_object_size(images: ImageSet) -> float:
    """The median, over the images that have any, of the size of each one's largest object."""
    return float(np.median([sizes.max() for sizes in map(object_sizes, images.images) if len(sizes)]))


def tiles_for(images: ImageSet, tile_patches: int, object_patches: float, most_tiles: float) -> float:
    """How many tiles make a small object `object_patches` across, to the nearest half, from 1 to `most_tiles`."""
    needed = (object_patches / small_object_size(images)) ** 2 / tile_patches
    return min(max(round(2 * needed) / 2, 1), most_tiles)


def augmented_count(images: int, tiles: float, total_tiles: float, most_per_image: float) -> int:
    """As many augmented images as bring all training images to `total_tiles`."""
    return round(min(max(total_tiles / tiles - images, 0), most_per_image * images))


def resize_step(pipeline: Sequence[Mapping[str, Any]]) -> Any:
    """The pipeline's `ResizeToPatches`, if it has one."""
    return next((step for step in pipeline if step["type"] == "ResizeToPatches"), None)


def stored_tiles(model: Path) -> float | None:
    """The size that a model was trained at, and so is tested at."""
    return json.loads(read_record(model).config).get("sizing", {}).get("tiles")


def set_sizes(cfg: Config, images: ImageSet) -> None:
    """Fill in what `sizing`, `augmented` and `closer_look` leave open, and give the pipelines their size."""
    sizing, augmented, tile_patches = cfg.sizing, cfg.augmented, (cfg.model.backbone.size // PATCH_SIZE) ** 2
    if sizing.tiles is None:
        sizing.tiles = tiles_for(images, tile_patches, sizing.object_patches, sizing.most_tiles)
    for loader in filter(None, map(cfg.get, LOADERS)):
        if (step := resize_step(loader.dataset.get("pipeline") or ())) and step.get("patches") is None:
            step.patches = max(round(sizing.tiles * tile_patches), 1)
    if augmented.count is None:
        count = len(images.images)
        augmented.count = augmented_count(count, sizing.tiles, augmented.total_tiles, augmented.most_per_image)
    if cfg.mosaics.share is None:  # they supply small objects, where neither the data nor its augmented images do
        cfg.mosaics.share = 0 if sizing.tiles > 1 or augmented.count else sizing.mosaic_share
    if (look := cfg.get("closer_look")) and look.largest_object is None:
        look.largest_object = largest_object_size(images)
    if look and look.image_pixels is None:
        look.image_pixels = max(image.width * image.height for image in images.images)


def set_by_data_size(cfg: Config, images: int) -> None:
    """Give the settings in `by_data_size` the value for that many training images, unless the config has one."""
    table, loss = cfg.by_data_size, cfg.model.rpn_head.get("loss_localisation")
    rules = [rule for rule in cfg.model.roi_head.rules.values() if rule and rule.type == "NoveltyRule"]
    for owners, name in (([loss] if loss else [], "background"), (rules, "strangers"), (rules, "unknown_thr")):
        for owner in owners:
            owner.setdefault(name, table[name][images >= table.images])


def most_pixels(cfg: Config) -> int:
    """The largest area at which the model sees an image."""
    step = resize_step(cfg.test_dataloader.dataset.pipeline) or {}
    area = step["patches"] * PATCH_SIZE**2 if step else cfg.model.backbone.size**2
    return round(area * step.get("detail", 1) ** 2)
