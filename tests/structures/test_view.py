import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmunkad.errors import UserError
from mmunkad.structures.view import View

BOXES = np.array([[110, 60, 150, 100]], np.float32)


def test_a_crop_that_is_scaled_and_padded_by_hand():
    matrix = np.array([[0.5, 0, -50], [0, 2, -100], [0, 0, 1]])
    view = View.of(dict(homography_matrix=matrix, ori_shape=(120, 400), img_shape=(160, 160), pad_shape=(192, 192)))
    assert view == View(scale=(0.5, 2), size=(150, 140), padded=(192, 192), origin=(100, 50))
    assert view.to_input(BOXES).tolist() == [[5, 20, 25, 100]]


@given(st.tuples(*[st.floats(0.1, 9)] * 2), st.tuples(*[st.floats(0, 99)] * 2))
def test_boxes_come_back_and_so_does_the_view(scale, origin):
    view = View(scale, (20, 30), (32, 32), origin)
    np.testing.assert_allclose(view.to_image(view.to_input(BOXES)), BOXES, atol=1e-3)
    again = View.of(view.as_meta() | {"ori_shape": (999, 999)})
    assert (again.size, again.padded) == (view.size, view.padded)
    np.testing.assert_allclose(again.to_input(BOXES), view.to_input(BOXES), atol=1e-2)


def test_a_flip_is_refused():
    with pytest.raises(UserError, match="flips"):
        View.of(dict(homography_matrix=np.diag([-1, 1, 1]), ori_shape=(9, 9), img_shape=(9, 9)))
