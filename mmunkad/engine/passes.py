"""Running a model over an image set: through the feature cache if its trunk is frozen, and shared among processes."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.dist import all_gather_object, barrier, get_dist_info, is_main_process
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from mmunkad.cache.digests import digest, image_digests
from mmunkad.cache.features import reading_ahead, write_features
from mmunkad.cache.folder import cache_root
from mmunkad.datasets.dataset import OpenSetDataset
from mmunkad.errors import UserError
from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.structures.records import ImageSet

CACHE_FORMAT = 1
SPARE_BYTES = 500_000_000  # for checkpoints, once the cache is full
T = TypeVar("T")


def with_our_reader(pipeline: Sequence[dict]) -> list[dict]:
    """Configs name MMDetection's image reader, which its inferencer looks for. Ours takes every kind of photo."""
    return [{"type": "mmdet.LoadImage"} if step["type"] == "LoadImageFromFile" else step for step in pipeline]


def own_share(items: Sequence[T]) -> Sequence[T]:
    rank, processes = get_dist_info()
    return items[rank::processes]


def gathered(own: list[T]) -> list[T]:
    """From one result for each item of `own_share`, the results for all items, in order, in every process."""
    shares = all_gather_object(own)
    return [shares[index % len(shares)][index // len(shares)] for index in range(sum(map(len, shares)))]


def progress_bar(items: Iterable[T], title: str, total: int) -> Iterable[T]:
    pause = 0.2 if sys.stderr.isatty() else 20
    return tqdm(items, title, total, unit="image", disable=not is_main_process(), mininterval=pause, maxinterval=60)


class Feeder:
    """Makes the data sets that `model` reads."""

    def __init__(self, model: OpenSetFasterRCNN, cfg: Config) -> None:
        self.model, self.cfg = model, cfg
        self.pipeline = cfg.test_dataloader.dataset.pipeline

    def workers(self, dataset: OpenSetDataset, loader: dict) -> int:
        """On a CPU the network needs every core, and cached features need no decoding."""
        on_cpu = self.model.data_preprocessor.device.type == "cpu"
        return 0 if on_cpu or dataset.features is not None else loader["num_workers"]

    def dataset(
        self, images: ImageSet, pipeline: Sequence[dict] | None = None, live: bool = False, **options: Any
    ) -> OpenSetDataset:
        """With a training `pipeline`, items have their boxes. `live` asks for pixels, never cached features."""
        steps = with_our_reader(pipeline or self.pipeline)
        cacheable = self.model.has_frozen_trunk and steps[:-1] == with_our_reader(self.pipeline)[:-1]
        if cacheable and self.cfg.feature_cache and not live:
            options["features"] = self.fill_cache(images)
            steps = [{"type": "mmdet.LoadFeatures", "size": self.cfg.model.backbone.size}, steps[-1]]
        return OpenSetDataset(image_set=images, pipeline=steps, test_mode=pipeline is None, **options)

    def inputs(
        self, dataset: OpenSetDataset, title: str, indices: Sequence[int] | None = None
    ) -> Iterator[tuple[int, Tensor, DetDataSample]]:
        """This process's share of the images: the index, the network's input as a batch of one, and the sample."""
        own = own_share(range(len(dataset)) if indices is None else indices)
        workers = self.workers(dataset, self.cfg.test_dataloader)
        order = reading_ahead(own, dataset.features)
        loader: DataLoader = DataLoader(dataset, sampler=order, collate_fn=pseudo_collate, num_workers=workers)
        self.model.eval()
        for index, data in zip(own, progress_bar(loader, title, len(own)), strict=True):
            batch = self.model.data_preprocessor(data)
            yield index, batch["inputs"], batch["data_samples"][0]

    @torch.no_grad()
    def fill_cache(self, images: ImageSet) -> list[Path]:
        """Compute the features that are not on disk yet, and return each image's file."""
        model, trunk = self.model, self.model.backbone
        preparation = [list(self.pipeline[1:-1]), self.cfg.model.data_preprocessor, str(model.compute_dtype)]
        folder = cache_root() / "features" / digest(CACHE_FORMAT, trunk.digest, preparation)
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{name}.npy" for name in image_digests(record.path for record in images.images)]
        size = 2 * trunk.out_channels * trunk.vit.patch_embed.num_patches
        missing = [index for index, path in enumerate(paths) if not path.exists() or path.stat().st_size < size]
        barrier()  # all processes must see the same list before any of them writes
        needed, free = len(missing) * size + SPARE_BYTES, shutil.disk_usage(folder).free
        if missing and needed > free:
            raise UserError(
                f"{cache_root()}: the features of {len(missing)} images need {needed / 1e9:.1f} GB, and "
                f"{free / 1e9:.1f} GB is free. Free some (`mmunkad cache --clear`), or point MMUNKAD_CACHE at another "
                "disk, or run slowly with --cfg-options feature_cache=False"
            )
        if missing:
            for index, image, _ in self.inputs(self.dataset(images, live=True), f"features ({images.name})", missing):
                write_features(paths[index], model.extract_feat(image)[0][0].permute(1, 2, 0))
        barrier()
        return paths
