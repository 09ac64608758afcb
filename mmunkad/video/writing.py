"""Writing a video that a browser plays: H.264 in MP4, with its index first."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

from mmunkad.errors import UserError

TICK = Fraction(1, 90_000)  # of a second
LONGEST_SIDE = 3840  # pixels; few browsers play more
SETTINGS = {"preset": "veryfast", "crf": "21"}


def write_video(pictures: Iterable[tuple[float, Image.Image]], rate: float, partial: Path, name: Path) -> None:
    """Each picture is shown from its time on. `partial` is where the file is written, and `name` how errors call it."""
    stream: Any = None
    try:
        with av.open(f"file:{partial}", "w", "mp4", options={"movflags": "+faststart"}) as container:
            tick = -1
            for time, picture in pictures:
                if stream is None:
                    stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1001), SETTINGS)
                    scale = min(LONGEST_SIDE / max(picture.size), 1)
                    codec = stream.codec_context
                    codec.width, codec.height = (max(round(side * scale / 2), 1) * 2 for side in picture.size)
                    codec.pix_fmt, codec.time_base = "yuv420p", TICK
                frame = av.VideoFrame.from_image(picture).reformat(codec.width, codec.height, "yuv420p")
                tick = max(round(time / TICK), tick + 1)
                frame.pts, frame.time_base = tick, TICK
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise UserError(f"{name}: cannot be written: {error.strerror}") from error
