"""The data preprocessor: MMDetection's for images, and a plain stack for cached features."""

from typing import Any

import torch
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.registry import MODELS


@MODELS.register_module()
class OpenSetPreprocessor(DetDataPreprocessor):
    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if "features" not in data:
            return super().forward(data, training)
        if self.device.type != "cpu":
            data = self.cast_data(data)
        return {"inputs": torch.stack(data["features"]).permute(0, 3, 1, 2), "data_samples": data["data_samples"]}
