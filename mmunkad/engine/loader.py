"""Bringing a set of images to a model: through the feature cache if its trunk is frozen, and else as pixels."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.dist import barrier, broadcast_object_list, is_main_process
from mmengine.registry import DefaultScope
from torch.utils.data import DataLoader

from mmunkad.cache.digests import digest, image_digests
from mmunkad.cache.features import is_whole, pixels_path, reading_ahead, write_features, write_pixels
from mmunkad.cache.folder import cache_root
from mmunkad.datasets.dataset import OpenSetDataset
from mmunkad.engine.sharing import own_share, progress_bar
from mmunkad.engine.sizing import resize_step
from mmunkad.errors import UserError
from mmunkad.models.detector import Batch, OpenSetFasterRCNN
from mmunkad.models.frozen.trunk import FrozenViT
from mmunkad.models.inputs import DetailedInputs
from mmunkad.structures.records import ImageRecord, ImageSet, each_image_once

CACHE_FORMAT = 1
# These treat an image the same every time.
CACHEABLE_STEPS = ("ResizeToPatches", "Resize", "Pad", "FixScaleResize", "FixShapeResize")
SPARE_BYTES = 500_000_000  # for checkpoints, once the cache is full
GPU_WORKERS = 4


class ImageLoader:
    def __init__(self, model: OpenSetFasterRCNN, cfg: Config) -> None:
        self.model, self.cfg = model, cfg
        self.test_pipeline = cfg.test_dataloader.dataset.pipeline

    def workers(self, dataset: OpenSetDataset, loader: Mapping[str, Any]) -> int:
        """The config's number, or else none where they would not help: on a CPU, and for cached features."""
        help_here = self.model.device.type != "cpu" and dataset.features is None
        return loader.get("num_workers", GPU_WORKERS if help_here or loader.get("persistent_workers") else 0)

    def dataset(
        self,
        images: ImageSet | Mapping[str, ImageSet],
        pipeline: Sequence[dict] | None = None,
        as_pixels: bool = False,
        **options: Any,
    ) -> OpenSetDataset:
        """By default with the test pipeline and in test mode. `options` are `OpenSetDataset`'s."""
        image_sets = {images.name: images} if isinstance(images, ImageSet) else images
        options.setdefault("test_mode", True)
        steps = list(pipeline or self.test_pipeline)
        if not as_pixels and self._is_cacheable(steps):
            options["features"] = self.fill_cache(each_image_once(image_sets))
            steps = [{"type": "LoadFeatures", "steps": steps[1:-1]}, steps[-1]]
        with DefaultScope.overwrite_default_scope("mmdet"):
            return OpenSetDataset(image_sets=image_sets, pipeline=steps, **options)

    def batches(
        self, dataset: OpenSetDataset, title: str, indices: Sequence[int] | None = None
    ) -> Iterator[tuple[int, Batch]]:
        """This process's share of the images, each with its index, as batches of one."""
        own = own_share(range(len(dataset)) if indices is None else indices)
        workers = self.workers(dataset, self.cfg.test_dataloader)
        order = reading_ahead(own, dataset.features)
        # As MMEngine's runner sets it. With Python 3.14's default, each worker would run the user's script again.
        start = self.cfg.env_cfg.get("mp_cfg", {}).get("mp_start_method") if workers and os.name != "nt" else None
        loader: DataLoader = DataLoader(
            dataset, sampler=order, collate_fn=pseudo_collate, num_workers=workers, multiprocessing_context=start
        )
        self.model.eval()
        for index, data in zip(own, progress_bar(loader, title, len(own)), strict=True):
            yield index, self.model.prepare(data)

    def _is_cacheable(self, steps: list[dict]) -> bool:
        reader, *geometry, packer = (step["type"] for step in steps)
        return (
            isinstance(self.model.backbone, FrozenViT)
            and (self.cfg.feature_cache and self.model.fast)
            and steps[:-1] == list(self.test_pipeline[:-1])
            and (reader, packer) == ("LoadImageFromFile", "PackOpenSetInputs")
            and all(kind in CACHEABLE_STEPS for kind in geometry)
        )

    @torch.no_grad()
    def fill_cache(self, images: ImageSet) -> list[Path]:
        """Compute the features that are not on disk yet, and return each image's file."""
        model, trunk = self.model, self.model.backbone
        preparation = [list(self.test_pipeline[1:-1]), self.cfg.model.data_preprocessor, str(model.compute_dtype)]
        folder = cache_root() / "features" / digest(CACHE_FORMAT, trunk.digest, preparation)
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{name}.npy" for name in image_digests(record.path for record in images.images)]
        missing = _missing(paths, model.roi_head.looks_at_pixels)
        needed = sum(self._bytes(images.images[index]) for index in missing) + SPARE_BYTES
        free = shutil.disk_usage(folder).free
        if missing and needed > free:
            raise UserError(
                f"{cache_root()}: the features of {len(missing)} images need {needed / 1e9:.1f} GB, and "
                f"{free / 1e9:.1f} GB is free. Free some (`mmunkad cache --clear`), or point MMUNKAD_CACHE at another "
                "disk, or run slowly with --cfg-options feature_cache=False"
            )
        if missing:
            for index, batch in self.batches(
                self.dataset(images, as_pixels=True), f"features ({images.name})", missing
            ):
                if isinstance(batch.inputs, DetailedInputs):
                    write_pixels(paths[index], batch.inputs.details[0].pixels)
                write_features(paths[index], model.extract_feat(batch.inputs)[0][0].permute(1, 2, 0))
        barrier()
        return paths

    def _bytes(self, record: ImageRecord) -> int:
        """About how much of the cache one image takes."""
        trunk, resize = self.model.backbone, resize_step(self.test_pipeline) or {}
        patches = resize.get("patches", trunk.vit.patch_embed.num_patches)
        pixels = min(patches * (trunk.patch_size * resize.get("detail", 1)) ** 2, record.width * record.height)
        return round(2 * trunk.out_channels * patches + 3 * pixels * self.model.roi_head.looks_at_pixels)


def _missing(paths: list[Path], with_pixels: bool) -> list[int]:
    """One process lists them for all, since another run may be filling the same cache meanwhile."""
    looked_at = enumerate(paths if is_main_process() else ())
    shared = [
        [index for index, path in looked_at if not is_whole(path) or (with_pixels and not is_whole(pixels_path(path)))]
    ]
    broadcast_object_list(shared)
    return shared[0]
