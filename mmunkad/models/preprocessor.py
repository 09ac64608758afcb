"""The data preprocessor: MMDetection's for images, and a reader of cached features."""

from typing import Any

from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.registry import MODELS

from mmunkad.cache.features import read_features


@MODELS.register_module()
class OpenSetPreprocessor(DetDataPreprocessor):
    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if "features" not in data:
            return super().forward(data, training)
        batch = {"inputs": read_features(data["features"]).permute(0, 3, 1, 2), "data_samples": data["data_samples"]}
        return batch if self.device.type == "cpu" else self.cast_data(batch)
