"""The frames of a video, upright as a player shows them."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from mmunkad.errors import UserError
from mmunkad.runtime.images import MAX_PIXELS, Photo, read_image

USUAL_RATE = 25  # frames a second, for a file that does not say
SLACK = 0.5  # seconds by which a whole file may end before its header says
CONTAINERS = "mov,mp4,matroska,webm,avi"  # FFmpeg knows others, such as playlists, that would open further files


class Frame(NamedTuple):
    number: int  # from 0, among all the frames
    time: float | None  # seconds from the first frame
    image: np.ndarray  # RGB


def _checked(stride: int) -> int:
    if stride < 1:
        raise UserError(f"the stride is {stride}; give 1 for every frame, 2 for every second one, and so on")
    return stride


def numbered(images: Iterable[Photo], stride: int) -> Iterator[Frame]:
    for number, image in itertools.islice(enumerate(images), 0, None, _checked(stride)):
        yield Frame(number, None, read_image(image))


def _upright(frame: Any, pixel_shape: Any) -> np.ndarray:
    width = round(frame.width * (pixel_shape or 1))
    image = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
    return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))


class VideoFile:
    """Iterates over every `stride`-th frame. After that, `damage` says so if the file was cut off or damaged."""

    def __init__(self, path: Path, stride: int = 1) -> None:
        self.path, self.stride = path, _checked(stride)
        self.damage: str | None = None
        with self._opened() as (container, stream):
            self._own_rate = float(stream.average_rate or stream.guessed_rate or USUAL_RATE)
            self._seconds = _promised_seconds(container, stream, self._own_rate)
            if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
                raise UserError(f"{path}: its frames have more than {MAX_PIXELS // 10**6} megapixels")
        self.rate = self._own_rate / stride  # of the frames that are given
        self.length = -int(-round(self._seconds * self._own_rate) // stride) or None

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        if not self.path.is_file():
            raise UserError(f"{self.path}: no such video file")
        try:
            container = av.open(f"file:{self.path}", options={"format_whitelist": CONTAINERS})
        except av.FFmpegError as error:
            raise UserError(
                f"{self.path}: is no MP4, MOV, MKV or AVI video, or was cut off before its index was written "
                f"({error.strerror})"
            ) from error
        with container:
            if (stream := container.streams.best("video")) is None or stream.codec_context is None:
                raise UserError(f"{self.path}: holds no video that can be read")
            yield container, stream

    def _decoded(self, container: Any, stream: Any) -> Iterator[Any]:
        """A damaged packet costs only its own frames."""
        try:
            for packet in container.demux(stream):
                try:
                    yield from packet.decode()
                except av.InvalidDataError:
                    self._has_errors = True
        except av.FFmpegError:
            self._has_errors = True

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()

    def frames(self, first: int = 0) -> Iterator[Frame]:
        """Those from number `first` on."""
        self._has_errors, count, start, time, lasting = False, 0, None, 0.0, 0.0
        with self._opened() as (container, stream):
            is_timed = container.format.name != "avi"  # AVI has the times of decoding, not of showing
            for count, frame in enumerate(self._decoded(container, stream), 1):
                shown = frame.time if is_timed and frame.time is not None else (count - 1) / self._own_rate
                start = shown if start is None else start
                time, lasting = shown - start, float((frame.duration or 0) * (frame.time_base or 0))
                if count > first and (count - 1) % self.stride == 0:
                    yield Frame(count - 1, round(time, 6), _upright(frame, stream.sample_aspect_ratio))
        if not count:
            raise UserError(f"{self.path}: has no frame that can be read")
        if self._has_errors or time + max(lasting, 1 / self._own_rate) + SLACK < self._seconds:
            promised = f" of {self._seconds:.1f}" if self._seconds else ""
            read = f"{count} frames, up to {time:.1f}{promised} seconds"
            self.damage = f"{self.path}: is cut off or damaged; the {read}, were read and are kept"


def _promised_seconds(container: Any, stream: Any, rate: float) -> float:
    """How long the header says that the pictures last; 0 if it does not say."""
    if container.format.name == "avi":
        return stream.frames / rate
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if written := stream.metadata.get("DURATION"):  # in an MKV file, whose sound may last longer
        hours, minutes, seconds = map(float, written.split(":"))
        return 3600 * hours + 60 * minutes + seconds - float((stream.start_time or 0) * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
