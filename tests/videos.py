"""Made-up videos of coloured squares, and a stand-in for a model that finds them."""

from fractions import Fraction

import av
import numpy as np

from mmunkad.structures.detections import ImageDetections


def frame_with(*squares, size=(96, 64)):
    """Each square is its colour's channel, and its left and top edges."""
    image = np.zeros((size[1], size[0], 3), np.uint8)
    for channel, x, y in squares:
        image[y : y + 16, x : x + 16, channel] = 255
    return image


def write(path, frames, rate=10, rotation=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(
            "mpeg4" if path.suffix == ".avi" else "libx264",
            Fraction(rate),
            {"qmin": "2", "qmax": "2"} if path.suffix == ".avi" else {},
        )
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def find_squares(image):
    """Red is class 0, green is class 1, and blue is unknown."""
    rows = []
    for channel in range(3):
        ys, xs = np.nonzero((image[..., channel] > 200) & (image.sum(2) < 350))
        if len(ys) > 50:
            rows.append([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1, 0.9 - abs(xs.min() - 20) / 200, channel, 1])
    return ImageDetections.from_bytes(np.float32(rows).tobytes())
