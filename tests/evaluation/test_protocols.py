import json
from dataclasses import replace

import numpy as np
import pytest
from evaluation import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import CAT, DOG, KITE, UNKNOWN, ZEBRA, A, B, C, detections, image, image_set

from mmunkad.errors import UserError
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.protocols import PROTOCOLS, evaluate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# So few boxes and scores that ties, and overlaps of exactly 0.5, are common.
BOXES = st.sampled_from([A, (0, 0, 19, 9), (0, 0, 19, 14), (0, 5, 19, 24), B])


@st.composite
def scenes(draw):
    images, flags = [], st.sampled_from(["", "", "", "difficult", "crowd"])
    for name in draw(st.permutations("abcd"))[: draw(st.integers(1, 4))]:
        closed = draw(st.booleans())
        objects = st.tuples(BOXES, st.integers(0, DOG if closed else KITE), flags)
        images.append(image(name, draw(st.lists(objects, max_size=4)), closed))
    scores, kept = st.sampled_from([0.2, 0.5, 0.6, 0.9]), st.sampled_from([True, True, False])
    row = st.tuples(st.integers(0, len(images) - 1), BOXES, scores, st.integers(0, UNKNOWN), kept)
    return image_set(*images), detections(*draw(st.lists(row, min_size=6, max_size=25)))


@pytest.mark.parametrize("protocol", ["unkad", "owod", "dhamija"])
@settings(max_examples=120)
@given(scenes())
def test_agrees_with_the_plain_reference(protocol, scene):
    expected, metrics = getattr(reference, protocol)(*scene), evaluate(*scene, protocol).metrics
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(max_examples=25)
@given(scenes(), st.integers(0, 99))
def test_order_of_images_and_detections_does_not_matter(protocol, scene, seed):
    (images, found), random = scene, np.random.default_rng(seed)
    order = random.permutation(len(images.images))
    shuffled = replace(images, images=tuple(images.images[index] for index in order))
    moved = replace(found, images=np.argsort(order)[found.images])[random.permutation(len(found))]
    assert evaluate(shuffled, moved, protocol).as_dict() == evaluate(images, found, protocol).as_dict()


def test_the_case_to_check_by_hand():
    images = image_set(image("a", [(A, CAT), (B, ZEBRA)]))
    found = detections((0, B, 0.9, CAT), (0, B, 0.8, CAT), (0, A, 0.7, CAT))
    owod = evaluate(images, found, "owod").metrics
    assert (owod["A_OSE"], owod["WI"], owod["misnamed_objects"]) == (2, pytest.approx(200 / 3), 1)
    assert evaluate(images, found).metrics["WI_no_rej"] == 200


def test_half_overlap_matches_except_in_owod():
    images, found = image_set(image("a", [(A, ZEBRA)])), detections((0, (0, 0, 19, 9), 0.9, UNKNOWN))
    assert [evaluate(images, found, protocol).metrics["U_recall"] for protocol in ("unkad", "owod")] == [100, 0]


def test_recall_of_exactly_three_tenths_misses_its_point():
    images = image_set(*(image(str(index), [(A, CAT)], closed=True) for index in range(10)))
    found = detections(*((index, A, 0.9, CAT) for index in range(3)))
    assert evaluate(images, found).metrics["mAP"] == pytest.approx(100 * 3 / 11)


def test_recall_at_100_takes_each_images_best_whether_kept_or_not():
    images = image_set(image("a", [(A, ZEBRA), (B, KITE)]), image("b", [(A, ZEBRA), (B, KITE)]))
    clutter = [(0, C, 0.9, UNKNOWN)] * 99
    found = detections(*clutter, (0, A, 0.3, UNKNOWN, False), (0, B, 0.2, UNKNOWN), (1, A, 0.1, UNKNOWN, False))
    metrics = evaluate(images, found).metrics
    assert (metrics["U_recall_100"], metrics["U_recall"]) == (50, 25)


def test_dhamija_curve_adds_wild_images_in_name_order():
    images = image_set(image("z", [(A, ZEBRA)]), image("y", [(A, KITE)]), image("c", [(A, CAT), (B, DOG)], closed=True))
    result = evaluate(images, detections((2, A, 0.5, CAT), (0, C, 0.9, CAT), (1, A, 0.1, CAT)), "dhamija")
    assert result.curves["wilderness_ratios"] == [0, 1, 2]
    assert result.curves["WI_0.3_curve"] == [0, 0, 100]
    assert result.as_dict()["short_of_recall_0.3"] == ["dog"]
    assert "never reach recall 0.3: dog" in str(result)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_to_count_gives_a_defined_answer(protocol):
    result = evaluate(image_set(image("a", [(A, CAT)], closed=True)), Detections.from_images([]), protocol)
    record = json.loads(json.dumps(result.as_dict(), allow_nan=False))
    assert (record["protocol"], record["image_set"], record["closed_images"]) == (protocol, "the set", 1)
    assert (record["mAP"], record["AP/cat"], record["AP/dog"], record.get("U_AP")) == (0, 0, None, None)
    assert "not defined" in str(result)
    assert evaluate(image_set(), Detections.from_images([]), protocol).metrics["mAP"] is None


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((1, A, 0.5, CAT), "detection 1 is on image number 1"),
        ((0, A, 0.5, 3), r"detection 1 \(label 3\) on a.jpg has a label outside"),
        ((0, A, np.nan, CAT), "on a.jpg has a NaN or infinite score"),
        ((0, (0, 0, np.inf, 1), 0.5, CAT), "on a.jpg has a NaN or infinite box"),
    ],
)
def test_a_detection_that_cannot_be_scored_is_named(row, message):
    with pytest.raises(UserError, match=message):
        evaluate(image_set(image("a.jpg")), detections((0, A, 0.5, CAT), row))


def test_an_unknown_protocol_lists_the_real_ones():
    with pytest.raises(UserError, match="unkad, owod, dhamija, coco"):
        evaluate(image_set(), detections(), "voc")


def test_from_images_skips_images_with_no_detection():
    found = Detections.from_images([([], [], [], []), ([A, B], [0.5, 0.4], [1, 2], [True, False])])
    assert (found.images.tolist(), found.boxes.shape, found.labels.dtype) == ([1, 1], (2, 4), np.int64)
