"""Import this to add mmunkad's modules to `mmdet.registry`. On the lite stack, do so before importing `mmdet.apis`."""

import pkgutil
from importlib import import_module

from mmunkad.ops.lite import provide_mmcv_ops

provide_mmcv_ops()

for _name in ("datasets.dataset", "datasets.sampler", "evaluation.metric"):
    import_module(f"mmunkad.{_name}")
for _name in ("mmunkad.models", "mmunkad.engine"):
    for _module in pkgutil.walk_packages(import_module(_name).__path__, f"{_name}."):
        import_module(_module.name)
