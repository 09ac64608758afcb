import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from mmunkad.ops import winograd


@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 30), st.sampled_from([1, 7, 256]))
def test_values_and_gradients_equal_conv2d_in_float64(seed, height, width, tiles_at_once):
    torch.manual_seed(seed)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 3, height, width), (5, 3, 3, 3), (5,))]
    direction, results = torch.randn(2, 5, height, width), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "TILES_AT_ONCE", tiles_at_once)
        for out in (winograd.Winograd.apply(*inputs), F.conv2d(*(x.double() for x in inputs), padding=1).float()):
            results.append([out, *torch.autograd.grad(out, inputs, direction)])
    for ours, reference in zip(*results, strict=True):
        assert (ours - reference).norm() <= 2e-5 * reference.norm()


@pytest.mark.parametrize("other", [{}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"bias": False}, {"padding": 0}])
def test_any_convolution_gives_its_own_result(other):
    torch.manual_seed(0)
    conv, x = torch.nn.Conv2d(4, 6, 3, **{"padding": 1} | other), torch.randn(1, 4, 40, 41)
    torch.testing.assert_close(winograd.convolve(x, conv), conv(x), atol=1e-4, rtol=1e-4)
