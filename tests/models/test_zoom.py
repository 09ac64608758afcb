import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmunkad.models.plus.zoom import LEAST_ZOOM, ZoomRule

RULE = ZoomRule(largest_object=0.5, image_pixels=500 * 500, most=4)


def squares(*sides, kept=True):
    boxes = torch.tensor([[0.0, 0, side, side] for side in sides]).view(-1, 4)
    return boxes, torch.ones(len(sides)), torch.full((len(sides),), kept)


@pytest.mark.parametrize(
    ("size", "found", "zoom"),
    [
        ((4000, 4000), squares(1600), 1),  # an ordinary photo from a good camera
        ((4000, 4000), squares(500, 500), 1),  # two smallish objects
        ((4000, 4000), squares(*[1000] * 5), 3),  # a crowd of them
        ((4000, 4000), squares(*[1100] * 5), 1),
        ((4000, 4000), squares(1000, *[100] * 4), 3),  # only the largest counts
        ((4000, 4000), squares(400), 4),
        ((4000, 4000), squares(), 4),
        ((4000, 4000), squares(2000, *[100] * 9), 1),
        ((12000, 1000), squares(1732.05), 2),  # the large object must still fit
        ((4000, 4000), squares(1600, 10, kept=False), 1),  # the best guess counts if nothing is kept
        ((1000, 1000), squares(10), 2),  # no more pixels to look at
        ((500, 375), squares(10), 1),
        ((12000, 1000), squares(1000), 3),  # a panorama gets the height of an ordinary photo
    ],
)
def test_by_hand(size, found, zoom):
    assert float(RULE(*size, *found)) == pytest.approx(zoom)


@given(st.integers(1, 20_000), st.integers(1, 20_000), st.lists(st.floats(0, 1), max_size=10))
def test_a_closer_look_is_worth_it_and_invents_no_pixels(width, height, shares):
    zoom = float(RULE(width, height, *squares(*(share * min(width, height) for share in shares))))
    assert zoom == 1 or (LEAST_ZOOM <= zoom <= RULE.most and zoom**2 * RULE.image_pixels <= width * height * 1.0001)
