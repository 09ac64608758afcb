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
        samples = data["data_samples"] if self.device.type == "cpu" else self.cast_data(data["data_samples"])
        return {"inputs": read_features(data["features"]).to(self.device), "data_samples": samples}
