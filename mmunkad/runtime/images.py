"""Images as a viewer shows them. Training, checking and detection all read them here."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError, features

from mmunkad.errors import UserError
from mmunkad.runtime.bit_depth import to_eight_bits

pi_heif.register_heif_opener()

Photo = str | os.PathLike | bytes | bytearray | memoryview | io.IOBase | np.ndarray | Image.Image

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")
IMAGE_SUFFIXES = (*JPEG_SUFFIXES, ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".heic", ".heif", ".hif")
MAX_PIXELS = 175_000_000  # just under the size at which Pillow itself refuses a file

_TAG = ExifTags.Base
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", *(["AVIF"] if features.check("avif") else []), "HEIF")
_TOO_LARGE = f"has more than {MAX_PIXELS // 10**6} megapixels; scale it down or cut it into tiles"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class _DeepTiff(TiffImagePlugin.TiffImageFile):
    """The header of a TIFF file whose pixels Pillow has no mode for, such as three floats."""

    def _setup(self) -> None:
        self._size, self._mode = (self.tag_v2[_TAG.ImageWidth], self.tag_v2[_TAG.ImageLength]), "F"


def is_image(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES)


def read_image(source: Photo) -> np.ndarray:
    """Return (H, W, 3) uint8 RGB, with EXIF rotation applied and transparent parts white.

    `source` is a file, by its path, its bytes or open; a PIL image; or a grey, RGB or RGBA array of any number type.
    """
    if isinstance(source, np.ndarray):
        return _rgb(_from_array(source))
    if isinstance(source, Image.Image):
        with _named_errors(getattr(source, "filename", "") or "the PIL image"):
            return _rgb(_upright(source))
    with _opened(source) as (image, file):
        return _rgb(_decoded(image, file))


def image_size(path: str | Path) -> tuple[int, int]:
    """The width and height that `read_image` would give, from the file's header."""
    with _opened(path) as (image, _):
        return _header(image)[:2]


def inspect_image(path: Path) -> tuple[int, int, int]:
    """Return `image_size` and the EXIF orientation (1 to 8), having made sure that the file is whole."""
    with _opened(path) as (image, file):
        header = _header(image)
        if image.format == "PNG":
            image.verify()
        elif image.format not in ("JPEG", "MPO") or not _has_jpeg_end(file):
            _decoded(image, file)
    return header


def unused_pages(path: Path) -> str | None:
    """For a file with several pages or frames, of which only one is read, words that name the others."""
    if path.name.lower().endswith(JPEG_SUFFIXES):  # further pictures in a JPEG are previews and depth maps
        return None
    with _opened(path) as (image, _):
        used, count = image.tell() + 1, getattr(image, "n_frames", 1)
    spans = [(first, last) for first, last in ((1, used - 1), (used + 1, count)) if first <= last]
    numbers = " and ".join(str(first) if first == last else f"{first} to {last}" for first, last in spans)
    return f"{path}: page{'s' * (count > 2)} {numbers} of {count} not used" if spans else None


def is_deep(path: Path) -> bool:
    """Whether a file's pixels go through `to_eight_bits`. A file that cannot be read is reported where it is used."""
    try:
        with _opened(path) as (image, _):
            return image.mode.startswith(("I", "F")) or _is_deep_colour(image)
    except UserError:
        return False


def _has_jpeg_end(file: IO[bytes]) -> bool:
    file.seek(-2, os.SEEK_END)
    return file.read() == b"\xff\xd9"


@contextmanager
def _named_errors(name: object) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's, on large images and on damaged metadata
            yield
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(f"{name}: {_TOO_LARGE}") from error
    except FileNotFoundError as error:
        raise UserError(f"{name}: no such image file") from error
    except UnidentifiedImageError as error:
        kinds = ", ".join(_FORMATS[:-1])
        raise UserError(f"{name}: is not a {kinds} or HEIC image; convert or remove it") from error
    except Exception as error:  # each decoder has its own error types for damaged data
        raise UserError(f"{name}: cannot be read as an image ({error}); replace or remove it") from error


@contextmanager
def _opened(source: Any) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    """The image with only its header read, and its file."""
    is_path = isinstance(source, str | os.PathLike)
    name = source if is_path else getattr(source, "name", "the image in memory")
    with _named_errors(name):
        if not is_path:
            source = io.BytesIO(source.read() if hasattr(source, "read") else source)
        with open(source, "rb") if is_path else nullcontext(source) as file:
            try:
                image = Image.open(file, formats=_FORMATS)
            except UnidentifiedImageError:
                file.seek(0)
                if not file.read(4).startswith(tuple(TiffImagePlugin.PREFIXES)):
                    raise
                file.seek(0)
                image = _DeepTiff(file)
            if image.width * image.height > MAX_PIXELS:
                raise UserError(f"{name}: {_TOO_LARGE}")
            yield image, file


def _orientation(image: Image.Image) -> int:
    try:  # the base method reads the header alone; PNG's own would decode the pixels to look behind them
        value = Image.Image.getexif(image).get(_TAG.Orientation)
    except (SyntaxError, struct.error):  # a viewer ignores broken EXIF data
        return 1
    return value if value in _UPRIGHT else 1


def _header(image: Image.Image) -> tuple[int, int, int]:
    orientation = _orientation(image)
    width, height = image.size
    if image.format == "TIFF":  # whether `size` is already turned depends on Pillow's version
        tags = image.getexif()
        width, height = tags[_TAG.ImageWidth], tags[_TAG.ImageLength]
    return (height, width, orientation) if orientation >= 5 else (width, height, orientation)


def _is_deep_colour(image: Any) -> bool:
    """Whether Pillow would keep only the top 8 bits of each channel, or cannot decode the pixels at all."""
    if isinstance(image, _DeepTiff):
        return True
    if image.format == "TIFF":
        return image.mode in ("RGB", "RGBA") and image.tag_v2[_TAG.BitsPerSample][0] > 8
    return image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in image.tile[0].args


def _decoded(image: Any, file: IO[bytes]) -> Image.Image:
    """The upright pixels of an opened file."""
    if not _is_deep_colour(image):
        return _upright(image)
    import cv2  # slow to import, and few files need it

    if image.format == "TIFF" and image.tag_v2.get(_TAG.PlanarConfiguration) == 2:
        raise ValueError("its channels lie in separate planes; save it with them interleaved")
    orientation = 1 if image.format == "TIFF" else _orientation(image)  # OpenCV turns a TIFF itself
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("it is damaged, or its pixels are not grey, RGB or RGBA")
    picture = _from_array(pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if pixels.ndim == 3 else pixels)
    return picture.transpose(_UPRIGHT[orientation]) if orientation != 1 else picture


def _upright(image: Any) -> Image.Image:
    """The loaded image, turned as its EXIF data say, in 8 bits."""
    orientation = 1 if image.format == "TIFF" else _orientation(image)  # Pillow turns a TIFF as it loads it
    image.load()
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        if pixels.dtype == np.int32 and image.format == "TIFF" and image.tag_v2.get(_TAG.SampleFormat, (1,))[0] == 1:
            pixels = pixels.view(np.uint32)
        image = Image.fromarray(to_eight_bits(pixels))
    return image.transpose(_UPRIGHT[orientation]) if orientation != 1 else image


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise UserError(f"an image array has shape {array.shape}; give (H, W), (H, W, 3) or (H, W, 4)")
    if array.dtype.kind not in "biuf":
        raise UserError(f"an image array holds {array.dtype}; give integers or floats")
    if array.dtype != np.uint8 and array.ndim == 3 and array.shape[2] == 4:
        opacity = array[..., 3] * (255 / max(float(array[..., 3].max()), 1))
        return Image.fromarray(np.dstack([to_eight_bits(array[..., :3]), opacity.round().astype(np.uint8)]))
    return Image.fromarray(to_eight_bits(array))
