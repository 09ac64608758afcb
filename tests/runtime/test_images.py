import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from mmunkad.errors import UserError
from mmunkad.runtime.images import image_size, inspect_image, is_deep, read_image, unused_pages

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


@pytest.mark.parametrize("array", [np.zeros((3, 8, 8), np.uint8), np.zeros((0, 4, 3), np.uint8), np.full((2, 2), 1j)])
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


SCENE = np.linspace(0, 255, 40 * 60 * 3).round().astype(np.uint8).reshape(40, 60, 3)
DEEP = {
    "thermal": lambda pixels: (20 + pixels / 255 * 20).astype(np.float32),
    "below zero": lambda pixels: (pixels / 4 - 30).astype(np.float32),
    "floats to 1": lambda pixels: (pixels / 255).astype(np.float32),
    "floats to 255": lambda pixels: pixels.astype(np.float32),
    "float64": lambda pixels: pixels.astype(np.float64),
    "8 bits in 32": lambda pixels: pixels.astype(np.int32),
    "31 bits": lambda pixels: pixels.astype(np.int32) << 23,
    "10 bits": lambda pixels: pixels.astype(np.uint16) << 2,
    "12 bits": lambda pixels: (pixels * (4095 / 255)).round().astype(np.uint16),
    "16 bits": lambda pixels: pixels.astype(np.uint16) * 257,
    "centikelvins": lambda pixels: pixels.astype(np.uint16) * 8 + 29315,
}


@pytest.mark.parametrize("kind", DEEP)
@pytest.mark.parametrize("colour", [False, True])
def test_more_than_eight_bits_give_the_eight_bit_picture(tmp_path, kind, colour):
    scene = SCENE if colour else SCENE[..., 0] | (SCENE[..., 0] > 250) * np.uint8(255)
    deep, expected = DEEP[kind](scene), read_image(scene)
    assert np.array_equal(read_image(deep), expected)
    for name in ("a.tif", "a.png")[: 1 + (deep.dtype == np.uint16)]:
        lossless = [cv2.IMWRITE_TIFF_COMPRESSION, 5] * (name == "a.tif")
        assert cv2.imwrite(str(tmp_path / name), deep[..., ::-1] if colour else deep, lossless)
        assert np.array_equal(read_image(tmp_path / name), expected)
        assert inspect_image(tmp_path / name) == (60, 40, 1) and is_deep(tmp_path / name)


def test_a_picture_that_does_not_fill_its_range_keeps_its_brightness():
    dull = SCENE // 2 + 60
    dull[0, 0] = 20
    for kind in ("floats to 1", "floats to 255", "12 bits"):
        assert np.array_equal(read_image(DEEP[kind](dull)), dull)


def test_stray_and_missing_pixels_do_not_set_the_range():
    scene = np.tile(np.arange(256, dtype=np.uint8), (100, 1))
    thermal = DEEP["thermal"](scene)
    thermal[0, :3] = np.nan, -9999, 6000
    scene[0, :3] = 0, 0, 255
    assert np.array_equal(read_image(thermal)[..., 0], scene)


def test_a_heic_photo_is_upright():
    path = Path(__file__).parents[1] / "data/red_above_blue.heic"  # stored on its side, with red on the left
    pixels = read_image(path)
    assert pixels.shape == (64, 32, 3) and image_size(path) == (32, 64)
    np.testing.assert_allclose(pixels[[5, 58], 16], [(200, 30, 30), (30, 30, 200)], atol=6)


@pytest.mark.parametrize(("name", "pages"), [("a.gif", True), ("a.tif", True), ("a.avif", True), ("a.mpo", False)])
def test_the_first_of_several_pictures_is_read_and_the_others_are_named(tmp_path, name, pages):
    first, *others = (Image.new("RGB", (16, 8), (grey,) * 3) for grey in (50, 120, 200))
    first.save(tmp_path / name, save_all=True, append_images=others)
    np.testing.assert_allclose(read_image(tmp_path / name), 50, atol=2)
    assert unused_pages(tmp_path / name) == (f"{tmp_path / name}: pages 2 to 3 of 3 not used" if pages else None)


def test_bytes_and_open_files(tmp_path):
    Image.fromarray(NOISE).save(path := tmp_path / "a.png")
    with path.open("rb") as file:
        for source in (file, path.read_bytes(), bytearray(path.read_bytes()), io.BytesIO(path.read_bytes())):
            assert np.array_equal(read_image(source), NOISE)
    with pytest.raises(UserError, match=r"^the image in memory: is not a JPEG"):
        read_image(b"\x01 is no file descriptor")
