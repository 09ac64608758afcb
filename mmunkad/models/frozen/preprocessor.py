"""The data preprocessor: MMDetection's for images, and a reader of cached features."""

from collections.abc import Iterable
from typing import Any

from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.registry import MODELS

from mmunkad.cache.features import read_features, read_pixels
from mmunkad.models.inputs import Detail, DetailedInputs


@MODELS.register_module()
class OpenSetPreprocessor(DetDataPreprocessor):
    keeps_details = False  # set by a detector whose RoI head looks at pixels

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if "features" in data:
            samples = data["data_samples"] if self.device.type == "cpu" else self.cast_data(data["data_samples"])
            inputs = read_features(data["features"]).to(self.device)
            pixels: Iterable[Any] = map(read_pixels, data["features"])
        else:
            batch = super().forward(data, training)
            samples, inputs = batch["data_samples"], batch["inputs"]
            if samples is None:
                return batch
            pixels = [_pop_detail(sample, image) for sample, image in zip(samples, data["inputs"], strict=True)]
        if not self.keeps_details:
            return {"inputs": inputs, "data_samples": samples}
        details = [Detail(own, sample.pad_shape[::-1]) for own, sample in zip(pixels, samples, strict=True)]
        return {"inputs": DetailedInputs(inputs, details), "data_samples": samples}


def _pop_detail(sample: Any, image: Any) -> Any:
    """The detail that the pipeline kept, which results must not carry along; or else the image itself."""
    return sample.pop("detail") if "detail" in sample else image
