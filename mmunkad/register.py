"""Import this to add mmunkad's modules to `mmdet.registry`. On the lite stack, do so before importing `mmdet.apis`."""

from importlib import import_module

from mmunkad.ops.lite import provide_mmcv_ops

provide_mmcv_ops()

for _module in (
    "datasets.dataset",
    "datasets.sampler",
    "datasets.transforms",
    "evaluation.metric",
    "models.bbox_head",
    "models.detector",
    "models.fpn",
    "models.localisation",
    "models.memory",
    "models.preprocessor",
    "models.resnet",
    "models.roi_extractors",
    "models.roi_head",
    "models.rpn_head",
    "models.rules",
    "models.tower",
    "models.trunk",
    "engine.pictures_hook",
    "engine.runner",
):
    import_module(f"mmunkad.{_module}")
