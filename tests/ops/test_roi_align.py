import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv import ops
from mmdet.models.roi_heads.roi_extractors import SingleRoIExtractor
from torchvision.ops import nms, roi_align

from mmunkad.models.fast.roi_extractor import PyramidRoIExtractor
from mmunkad.ops.lite import StandIn
from mmunkad.ops.roi_align import pool_small_maps, pool_table


def random_boxes(count, size):
    """Of all shapes, some of them partly or wholly outside the image."""
    corners = (torch.rand(count, 2, dtype=torch.float64) * 1.4 - 0.3) * size
    return torch.cat([corners, corners + torch.rand(count, 2) ** 3 * size], 1)


def assert_same_values_and_gradients(ours, reference, maps, tolerance=1e-4):
    torch.testing.assert_close(ours, reference, atol=tolerance, rtol=tolerance)
    direction = torch.randn_like(reference)
    gradients = [torch.autograd.grad((out * direction).sum(), maps) for out in (ours, reference)]
    torch.testing.assert_close(*gradients, atol=tolerance, rtol=tolerance)


@given(st.integers(0, 999), st.integers(1, 7), st.integers(1, 20), st.integers(1, 20))
def test_small_maps_equal_torchvision(seed, bins, height, width):
    torch.manual_seed(seed)
    maps = torch.randn(2, 3, height, width, dtype=torch.float64, requires_grad=True)
    boxes = random_boxes(12, 20).view(2, 6, 4)
    ours = pool_small_maps(maps.permute(0, 2, 3, 1), boxes, bins).flatten(0, 1).permute(0, 3, 1, 2)
    assert_same_values_and_gradients(ours, roi_align(maps, list(boxes), bins, aligned=True), [maps], 1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_pyramid_equals_the_stock_extractor(seed):
    torch.manual_seed(seed)
    strides = [4, 8, 16, 32]
    options = dict(roi_layer=dict(type="RoIAlign", output_size=7, sampling_ratio=0), out_channels=4)
    maps = [torch.randn(2, 4, 512 // stride, 640 // stride, requires_grad=True) for stride in strides]
    boxes = torch.cat([random_boxes(200, 640).float(), torch.tensor([[0, 5, 640, 8], [0, 0, 640, 512], [9, 9, 9, 9]])])
    rois = torch.column_stack([torch.randint(2, (len(boxes),)), boxes])
    ours, stock = (kind(featmap_strides=strides, **options) for kind in (PyramidRoIExtractor, SingleRoIExtractor))
    assert_same_values_and_gradients(ours(maps, rois), stock(maps, rois), maps, 1e-3)


def test_mmcv_ops_work_on_either_stack():
    torch.manual_seed(0)
    maps, boxes, scores = torch.randn(1, 2, 9, 9, requires_grad=True), random_boxes(40, 9).float(), torch.rand(40)
    rois = torch.column_stack([torch.zeros(40), boxes])
    assert_same_values_and_gradients(ops.RoIAlign(3)(maps, rois), roi_align(maps, rois, 3, aligned=True), [maps])
    assert ops.nms(boxes, scores, 0.2)[1].tolist() == nms(boxes, scores, 0.2).tolist()


def test_a_missing_op_is_named():
    with pytest.raises(NotImplementedError, match="deform_conv_forward"):
        StandIn("stand-in").deform_conv_forward()


def test_in_bf16_the_gradient_of_a_cell_in_many_rois_is_not_rounded_away():
    table = torch.ones(4, 16, dtype=torch.bfloat16, requires_grad=True)
    boxes, origins = torch.tensor([[0.0, 0, 2, 2]]).repeat(4096, 1), torch.zeros(4096, dtype=torch.long)
    pool_table(table, boxes, origins, torch.full((4096, 2), 2), 1).sum().backward()
    assert (table.grad == 1024).all()  # a running sum in bf16 would stop at 64
