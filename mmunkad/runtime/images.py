"""Images as a viewer shows them. Training, checking and detection all take their orientation from here."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mmunkad.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp")
MAX_PIXELS = 175_000_000  # just under the size at which Pillow itself refuses a file

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP")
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


def read_image(source: str | Path | Image.Image | np.ndarray) -> np.ndarray:
    """Return (H, W, 3) uint8 RGB, with EXIF rotation applied and transparent parts white.

    An array is grey, RGB or RGBA, of uint8, of uint16, or of floats from 0 to 1.
    """
    if isinstance(source, np.ndarray):
        return _upright_rgb(_from_array(source))
    if isinstance(source, Image.Image):
        with _named_errors(getattr(source, "filename", "") or "the PIL image"):
            return _upright_rgb(source)
    with _opened(source) as image:
        return _upright_rgb(image)


def image_size(path: str | Path) -> tuple[int, int]:
    """The width and height that `read_image` would give, from the file's header."""
    with _opened(path) as image:
        return _header(image)[:2]


def inspect_image(path: Path) -> tuple[int, int, int]:
    """Return `image_size` and the EXIF orientation (1 to 8), having made sure that the file is whole."""
    with _opened(path) as image:
        header = _header(image)
        if image.format == "PNG":
            image.verify()
        elif image.format not in ("JPEG", "MPO") or not _has_jpeg_end(path):
            image.load()
    return header


def _has_jpeg_end(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-2, os.SEEK_END)
        return file.read() == b"\xff\xd9"


@contextmanager
def _named_errors(name: str | Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            yield
    except Image.DecompressionBombError as error:
        raise UserError(f"{name}: {_TOO_LARGE}") from error
    except FileNotFoundError as error:
        raise UserError(f"{name}: no such image file") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{name}: is not a JPEG, PNG, WebP, TIFF or BMP image; convert or remove it") from error
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise UserError(f"{name}: cannot be read as an image ({error}); replace or remove it") from error


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    with _named_errors(path), open(path, "rb") as file, Image.open(file, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise UserError(f"{path}: {_TOO_LARGE}")
        yield image


def _orientation(image: Image.Image) -> int:
    try:  # the base method reads the header alone; PNG's own would decode the pixels to look behind them
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):  # a viewer ignores broken EXIF data
        return 1
    return value if value in _UPRIGHT else 1


def _header(image: Image.Image) -> tuple[int, int, int]:
    orientation = _orientation(image)
    width, height = image.size
    if image.format == "TIFF":  # whether `size` is already turned depends on Pillow's version
        tags = image.getexif()
        width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    return (height, width, orientation) if orientation >= 5 else (width, height, orientation)


def _upright_rgb(image: Image.Image) -> np.ndarray:
    if image.format == "TIFF":  # Pillow turns a TIFF as it loads it, and drops the tag
        image.load()
    if (orientation := _orientation(image)) != 1:
        image = image.transpose(_UPRIGHT[orientation])
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bit(np.asarray(image)))
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _eight_bit(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind == "f":
        return (np.nan_to_num(pixels).clip(0, 1) * 255).round().astype(np.uint8)
    return (pixels.clip(0, 65535) >> 8).astype(np.uint8)


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise UserError(f"an image array has shape {array.shape}; give (H, W), (H, W, 3) or (H, W, 4)")
    if array.dtype == np.uint16 or (array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1):
        array = _eight_bit(array)
    if array.dtype != np.uint8:
        raise UserError(f"an image array holds {array.dtype}; give uint8, uint16, or floats from 0 to 1")
    return Image.fromarray(array)
