from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mmunkad.cache.augmented import Part, augmented_images
from mmunkad.runtime.images import read_image
from mmunkad.structures.records import ImageRecord, ImageSet
from mmunkad.structures.view import View


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Black images of unlike shapes, each with one box that is pure red, green or blue, as its label says."""
    folder, records, no = tmp_path_factory.mktemp("images"), [], np.zeros(1, bool)
    for label, (size, box) in enumerate(
        [((300, 200), (20, 30, 120, 110)), ((160, 400), (70, 200, 150, 330)), ((900, 90), (500, 10, 700, 80))]
    ):
        picture = Image.new("RGB", size)
        picture.paste(tuple(200 * (channel == label) for channel in range(3)), box)
        picture.save(path := folder / f"{label}.png")
        records.append(ImageRecord(path.name, path, *size, np.array([box], np.float32), np.array([label]), no, no))
    return ImageSet("train", ("red", "green", "blue"), 3, tuple(records))


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_the_boxes_cover_the_objects_and_nothing_else(images, seed):
    for made in augmented_images(images, 4, 40_000, flip=True, seed=seed):
        pixels = read_image(made.path).astype(int)
        assert pixels.shape == (made.height, made.width, 3) and made.width * made.height < 41_000
        coloured = pixels.max(2) - pixels.min(2) > 50
        for (x1, y1, x2, y2), label in zip(made.boxes.round().astype(int), made.labels, strict=True):
            assert (pixels[y1 + 2 : max(y2 - 2, 0), x1 + 2 : max(x2 - 2, 0)].argmax(2) == label).all()
            coloured[max(y1 - 2, 0) : y2 + 2, max(x1 - 2, 0) : x2 + 2] = False
        assert not coloured.any()


def test_a_flipped_part_by_hand():
    part = Part(0, View((2, 2), (100, 60), (100, 60), (10, 0)), (200, 5), flipped=True, saturation=1, brightness=1)
    boxes, shown = part.moved(np.array([[20, 10, 30, 20], [55, 0, 75, 10], [0, 0, 8, 8]], np.float32))
    assert boxes[:2].tolist() == [[260, 25, 280, 45], [200, 5, 210, 25]] and shown.tolist() == [1, 0.25, 0]


def test_other_labels_and_a_larger_count_use_the_same_files(images):
    relabelled = replace(images, images=tuple(replace(each, boxes=each.boxes / 2) for each in images.images))
    few, more = augmented_images(images, 3, 40_000, True), augmented_images(relabelled, 6, 40_000, True)
    assert [each.path for each in few] == [each.path for each in more[:3]]
    assert len({each.path for each in more}) == 6


def test_pseudo_labels_move_as_annotated_boxes_do(images):
    for made in augmented_images(images, 8, 40_000, True):
        assert made.carried([each.boxes for each in images.images]).tolist() == made.boxes[~made.crowd].tolist()


def test_nothing_is_flipped_on_request(images):
    assert not any(part.flipped for made in augmented_images(images, 8, 40_000, False) for part in made.parts)
