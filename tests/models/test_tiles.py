import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmunkad.errors import UserError
from mmunkad.models.frozen.tiles import TiledViT, spans
from mmunkad.models.frozen.trunk import FrozenViT

TRUNK = dict(model_name="vit_small_patch14_reg4_dinov2.lvd142m", size=112, layers=[0, 1])


@pytest.fixture(scope="module")
def trunk():
    return TiledViT(**TRUNK)


@given(st.integers(1, 500), st.integers(8, 50))
def test_each_patch_comes_from_one_tile_that_sees_around_it(length, longest):
    seen, places = spans(torch.tensor(length), longest, margin=2)
    assert seen.flatten()[places].tolist() == list(range(length))
    assert seen.shape[1] <= longest and 0 <= seen.min() <= seen.max() < length and (seen.diff() == 1).all()
    for patch, tile in enumerate(seen[places // seen.shape[1]]):
        assert tile[0] <= max(patch - 2, 0) and min(patch + 2, length - 1) <= tile[-1]


def test_a_square_of_its_size_gives_what_the_plain_trunk_gives(trunk):
    images = torch.randn(2, 3, 112, 112)
    torch.testing.assert_close(trunk(images), FrozenViT(**TRUNK)(images))


def test_a_wide_image_is_joined_from_its_tiles(trunk):
    """16 patches become two tiles of 10, which meet in the middle."""
    image = torch.randn(1, 3, 8 * 14, 16 * 14)
    left, right = trunk(image[..., : 10 * 14])[0], trunk(image[..., 6 * 14 :])[0]
    torch.testing.assert_close(trunk(image)[0], torch.cat([left[..., :8], right[..., 2:]], 3))


def test_a_side_that_is_no_multiple_of_the_patch_is_refused(trunk):
    with pytest.raises(UserError, match=r"100 x 112 pixels.*multiples of 14"):
        trunk(torch.zeros(1, 3, 112, 100))
