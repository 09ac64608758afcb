"""The arguments of MMEngine's loops that follow from a stage's data."""

from collections.abc import Mapping
from typing import Any

from mmunkad.datasets.stored_boxes import StoredBoxes
from mmunkad.engine.loader import ImageLoader
from mmunkad.engine.stage import Stage
from mmunkad.errors import UserError


def for_training(stage: Stage, loader: ImageLoader, steps_done: int) -> dict[str, Any]:
    cfg, images = stage.cfg.train_dataloader.to_dict(), stage.train_images
    pipeline, learn_difficult = cfg["dataset"]["pipeline"], cfg["dataset"]["learn_difficult"]
    if not learn_difficult and all((image.crowd | image.difficult).all() for image in images.images):
        raise UserError(
            "every training box is marked as difficult or as a crowd, so none can be learnt; remove the marks, or add "
            "--cfg-options train_dataloader.dataset.learn_difficult=True"
        )
    stored = stage.labels_folder and StoredBoxes(stage.labels_folder, images, "roi_head" in loader.model.trains)
    dataset = loader.dataset(images, pipeline, test_mode=False, stored=stored, learn_difficult=learn_difficult)
    sampler = {"seed": stage.cfg.randomness.seed, **cfg["sampler"], "start": steps_done * stage.images_per_step}
    dataloader = cfg | {"dataset": dataset, "sampler": sampler, "num_workers": loader.workers(dataset, cfg)}
    return {"dataloader": dataloader, "max_iters": stage.steps, "start": steps_done}


def for_scoring(stage: Stage, loader: ImageLoader, cfg: Mapping[str, Any]) -> dict[str, Any]:
    """`cfg` is a validation or test loader's. One for another kind of data set is left to MMEngine."""
    if cfg["dataset"]["type"] != "OpenSetDataset":
        return {}
    images, as_pixels = (
        stage.task.split(cfg["dataset"].get("split", "test")),
        loader.model.roi_head.rule().perturbs_image,
    )
    dataset = loader.dataset(images, cfg["dataset"]["pipeline"], as_pixels)
    return {"dataloader": {**cfg, "dataset": dataset, "num_workers": loader.workers(dataset, cfg)}}
