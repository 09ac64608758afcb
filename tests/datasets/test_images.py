import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from mmunkad.errors import UserError
from mmunkad.runtime.images import image_size, inspect_image, read_image

NOISE = np.random.RandomState(0).randint(0, 256, (40, 60, 3), np.uint8)


def palette():
    image = Image.new("P", (4, 2), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("image", "name", "options", "colour"),
    [
        (Image.new("RGB", (4, 2), (10, 20, 30)), "a.bmp", {}, (10, 20, 30)),
        (Image.new("RGB", (4, 2), (10, 20, 30)), "a.webp", {"lossless": True}, (10, 20, 30)),
        (Image.new("L", (4, 2), 70), "a.jpg", {}, (70, 70, 70)),
        (Image.new("1", (4, 2), 1), "a.png", {}, (255, 255, 255)),
        (Image.new("RGBA", (4, 2), (255, 0, 0, 51)), "a.png", {}, (255, 204, 204)),
        (Image.new("LA", (4, 2), (0, 0)), "a.png", {}, (255, 255, 255)),
        (palette(), "a.png", {}, (10, 20, 30)),
        (palette(), "a.png", {"transparency": 1}, (255, 255, 255)),
        (Image.new("CMYK", (4, 2), (255, 0, 0, 0)), "a.jpg", {}, (0, 255, 255)),
        (Image.new("I;16", (4, 2), 0x8040), "a.png", {}, (128, 128, 128)),
        (Image.new("I;16", (4, 2), 0x8040), "a.tif", {}, (128, 128, 128)),
        (Image.new("F", (4, 2), 0.2), "a.tif", {}, (51, 51, 51)),
        (Image.new("L", (4, 2), 70), "png.jpg", {"format": "PNG"}, (70, 70, 70)),
        (Image.new("L", (4, 2), 70), "bad_exif.jpg", {"exif": b"Exif\0\0nonsense"}, (70, 70, 70)),
        (Image.new("L", (4, 2), 70), "bad_exif.png", {"exif": b"Exif\0\0nonsense"}, (70, 70, 70)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, image, name, options, colour):
    image.save(tmp_path / name, **options)
    pixels = read_image(tmp_path / name)
    assert pixels.dtype == np.uint8
    assert pixels.flags.writeable
    assert np.array_equal(pixels, np.full((2, 4, 3), colour))
    assert inspect_image(tmp_path / name) == (4, 2, 1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(NOISE).save(path := tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    Image.fromarray(NOISE).save(plain := tmp_path / f"plain.{suffix}", lossless=True)
    stored = Image.fromarray(read_image(plain))
    stored.getexif()[0x112] = orientation
    expected = np.asarray(ImageOps.exif_transpose(stored))
    assert np.array_equal(read_image(path), expected)
    assert image_size(path) == ((40, 60) if orientation >= 5 else (60, 40))
    with path.open("rb") as file:
        assert np.array_equal(read_image(Image.open(file)), expected)


@pytest.mark.parametrize(
    ("array", "value"),
    [
        (np.full((2, 4), 9, np.uint8), 9),
        (np.full((2, 4, 1), 9, np.uint8), 9),
        (np.full((2, 4, 3), 9, np.uint8)[..., ::-1], 9),
        (np.zeros((2, 4, 4), np.uint8), 255),
        (np.full((2, 4, 3), 65535, np.uint16), 255),
        (np.full((2, 4, 3), 0.2), 51),
    ],
)
def test_arrays(array, value):
    assert np.array_equal(read_image(array), np.full((2, 4, 3), value))


@pytest.mark.parametrize("array", [np.zeros((3, 8, 8), np.uint8), np.zeros((0, 4, 3), np.uint8), np.full((2, 2), 9.0)])
def test_arrays_that_are_not_images(array):
    with pytest.raises(UserError, match="image array"):
        read_image(array)


@pytest.mark.parametrize("read", [read_image, inspect_image])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_cut_file_is_named(tmp_path, read, suffix, share):
    Image.fromarray(NOISE).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match=path.name):
        read(path)


def png_header(path, width, height):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"IDAT"]
    parts = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    return path


@pytest.mark.filterwarnings("error")
def test_the_pixel_limit_is_applied_to_the_header(tmp_path):
    assert image_size(png_header(tmp_path / "large.png", 17_500, 10_000)) == (17_500, 10_000)
    for width in (17_501, 90_000):
        with pytest.raises(UserError, match=r"huge\.png: has more than 175 megapixels"):
            read_image(png_header(tmp_path / "huge.png", width, 10_000))
