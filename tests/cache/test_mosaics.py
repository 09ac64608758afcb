from dataclasses import replace

import numpy as np

from mmunkad.cache.mosaics import with_mosaics
from mmunkad.datasets.task import load_task
from mmunkad.runtime.images import read_image


def test_mosaic_boxes_lie_on_their_objects(data):
    images = load_task(path=data).train
    source = next(record for record in images.images if len(record.boxes))
    mosaic = with_mosaics(replace(images, images=(source,)), share=1, most=9, grids=[2], size=224).images[1]

    def colours(record):
        pixels = read_image(record.path)
        return [pixels[y1:y2, x1:x2].mean((0, 1)) for x1, y1, x2, y2 in record.boxes.round().astype(int)]

    np.testing.assert_allclose(colours(mosaic), colours(source) * 4, atol=8)
    assert mosaic.labels.tolist() == source.labels.tolist() * 4
